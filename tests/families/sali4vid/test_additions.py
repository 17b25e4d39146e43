"""What Sali4Vid has beyond its paper: grounding, learned saliency and video scaling."""

import math

import pytest
import torch

from densecue.families.sali4vid import text_model
from densecue.families.sali4vid.decoding import BeamDecoder
from densecue.families.sali4vid.encoder import saliency_losses
from densecue.families.sali4vid.grounding import Place, pointed
from densecue.families.sali4vid.vocabulary import EOS, PAD, tokens_to_events
from tests.families.sali4vid.small import mean_loss, small_network
from tests.families.sali4vid.test_decoding import T0, T1, T3, VOCABULARY
from tests.local import batch_of

GROUNDED = {"model.grounding": {"enabled": True, "width": 16, "dropout": 0.0}}


def test_each_token_knows_the_span_that_it_describes():
    place = Place.of(torch.tensor([PAD, 12, 15, 3, 4, 16, 19, 3]), first_time=10)
    assert place.before.tolist() == [0, 2, 2, 2, 2, 6, 6, 6]
    assert place.last.tolist() == [0, 2, 5, 5, 5, 6, 9, 9]
    assert place.is_open.nonzero()[:, 0].tolist() == [1, 5]


def test_the_pointer_shares_out_what_t5_gives_to_ending_a_caption():
    logits, pointer = torch.randn(9), torch.tensor([0.1, 0.2, 0.3, 0.4]).log()
    before, after = logits.softmax(0), pointed(logits, pointer).softmax(0)
    ending = before[EOS] + before[-3:].sum()
    torch.testing.assert_close(after[[6, 7, 8, EOS]], ending * pointer.exp())
    torch.testing.assert_close(after[2:6], before[2:6])


def test_grounded_decoding_a_token_at_a_time_is_the_pass_of_training(shared_output):
    job, network = small_network(shared_output, GROUNDED)
    batch = batch_of(job, [0, 1, 2])
    tokens = torch.nn.functional.pad(batch["target"], (1, 0), value=PAD)[:, :9]
    torch.nn.init.normal_(network.grounder.to_output.weight)
    with torch.inference_mode():
        memory, guide = network.eval()._memory(batch)
        cues = guide.cues(tokens)
        states = text_model.decode(network.t5, tokens, memory, cues)
        expected = pointed(text_model.logits(network.t5, states), cues.pointer)
        decoder = BeamDecoder(network.t5, memory, 1, 9, guide)
        found = [decoder.next_logits(tokens[:, None, :length]) for length in range(1, 10)]
    torch.testing.assert_close(torch.cat(found, dim=1), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("settings", [GROUNDED, {"model.learned_saliency": True}])
def test_it_is_trained_and_padding_changes_nothing(shared_output, settings):
    job, network = small_network(shared_output, settings)
    batch = batch_of(job, range(5))
    terms = network(batch)
    assert {name: term.count for name, term in terms.items()} == network.loss_counts(batch)
    alone = [network(batch_of(job, [row])) for row in range(5)]
    for name, term in terms.items():
        assert term.sum.item() == pytest.approx(sum(a[name].sum.item() for a in alone), rel=1e-4)
    sum(term.sum for term in terms.values()).backward()
    own = network.grounder or network.saliency
    assert all(p.grad is not None and p.grad.isfinite().all() for p in own.parameters())


def test_the_saliency_loss():
    saliency, real = torch.tensor([[1.0, 0.0, 9.0]]), torch.tensor([[True, True, False]])
    found = saliency_losses(saliency, real, torch.tensor([[True, False, False]]))
    assert found.item() == pytest.approx(math.log1p(math.exp(-2)))


def test_video_scaling_acts_in_training_only(shared_output):
    job, plain = small_network(shared_output)
    _, scaled = small_network(shared_output, {"model.video_scale": 0.0})
    batch = batch_of(job, range(4))
    assert mean_loss(scaled.train(), batch) != pytest.approx(mean_loss(plain.train(), batch))
    assert mean_loss(scaled.eval(), batch) == mean_loss(plain.eval(), batch)


def test_an_events_confidence_is_the_geometric_mean_of_its_tokens():
    running = torch.tensor([1, 0.5, 0.5, 0.5, 0.1, 0.1, 0.1, 0.9]).log().cumsum(0).tolist()
    events = tokens_to_events([PAD, T0, T1, 3, T1, T3, 4, EOS], 9, VOCABULARY, running)
    assert [event.confidence for event in events] == pytest.approx([0.5, 0.1])
