"""What MCCL has beyond its paper: other losses, two stages, and other searches."""

import math

import pytest
import torch

from densecue import InputError, load
from densecue.data.shards import Shards
from densecue.families import load_recipe
from densecue.families.mccl import decoding, loss
from densecue.families.mccl.descriptor import Descriptor, Subjects
from densecue.families.mccl.encoder import Levels
from densecue.families.mccl.generator import FrameProposals, Proposals, best_frames
from densecue.families.mccl.loss import (
    contrast_loss,
    event_probability,
    focal_terms,
    overlap_losses,
)
from densecue.families.mccl.preparer import END, UNKNOWN
from densecue.families.mccl.settings import Model, Search
from densecue.families.network import collate
from densecue.inference import evaluation
from tests.config.test_recipes import names
from tests.families.mccl.layers import layer_losses
from tests.local import CPU, SMALL_DEMO, make_job, profiler


def gradients_of_trusted_spans(settings):
    """Of the spans that inference would return, among 100 queries."""
    torch.manual_seed(0)
    spans = (0.1 + 0.5 * torch.rand(1, 100, 2)).requires_grad_()
    proposals = Proposals(spans, torch.zeros(1, 100), torch.zeros(1, 9))
    batch = {"spans": 0.1 + 0.5 * torch.rand(1, 8, 2), "event_count": torch.tensor([8])}
    cosines = None if settings.matching == "location" else torch.rand(1, 100, 8)
    sums, trusted = layer_losses(proposals, cosines, batch, settings)
    sum(loss.term_weight(settings, name) * total for name, total in sums.items()).backward()
    assert len(trusted) == 8
    return spans.grad[0, trusted].abs().sum(dim=1)


# The demo has six queries, among which the two matchings soon agree.
RECIPES = [n for n in names("trainers") if n.startswith(("mccl", "pdvc")) and n != "mccl-demo"]


@pytest.mark.parametrize("name", RECIPES)
def test_every_shipped_recipe_trains_the_spans_that_it_returns(shared_output, name):
    recipe = load_recipe(name, {"dataset": "demo"}, SMALL_DEMO, profile_of=profiler(shared_output))
    assert (gradients_of_trusted_spans(recipe.loss) > 0).all()


def test_the_loss_as_printed_does_not():
    printed = load_recipe("mccl-youcook2", {"loss.location_giou_weight": 0}).loss
    assert (gradients_of_trusted_spans(printed) > 0).float().mean() < 0.3


@pytest.mark.parametrize("name", ["mccl-demo", "framewise-demo"])
def test_only_a_family_that_imports_checkpoints_starts_from_one(tmp_path, name):
    (tmp_path / "other.pth").touch()
    with pytest.raises(InputError, match="starts from a bundle or a recipe"):
        load_recipe(name, {"init_from": str(tmp_path / "other.pth")})


def test_the_softened_counter_prefers_the_middle_to_the_commonest():
    counts, best = torch.tensor([1] * 4 + [2] * 3 + [3] * 3), {}
    for counter in ("plain", "softened"):
        logits = torch.zeros(6, requires_grad=True)
        optimizer = torch.optim.Adam([logits], lr=0.1)
        for _ in range(150):
            optimizer.zero_grad()
            loss.count_loss(logits.expand(len(counts), -1), counts, counter).backward()
            optimizer.step()
        best[counter] = logits.argmax().item()
    assert best == {"plain": 1, "softened": 2}


@pytest.mark.parametrize("chance", [0.02, 0.5, 0.9])
def test_a_confidence_is_the_chance_that_the_focal_loss_was_fitted_to(chance):
    logits = torch.linspace(-6, 6, 12001)
    if_event, if_not = focal_terms(logits)
    fitted = logits[(chance * if_event + (1 - chance) * if_not).argmin()]
    assert event_probability(fitted).item() == pytest.approx(chance, abs=0.002)


def test_the_overlap_loss():
    # Two spans with an IoU of 1/3, the first of them true, and one apart. The last is padding.
    spans = torch.tensor([[[0.1, 0.2], [0.2, 0.2], [0.8, 0.2]]])
    true = torch.tensor([[[0.1, 0.2], [0.0, 0.0]]])
    weights = 0.35 + (0.35 / 3 + 0.65 * 2 / 3)
    expected = -weights * math.log(2 / 3) / 3
    assert overlap_losses(spans, true, 0.35).item() == pytest.approx(expected, rel=1e-4)


def test_the_contrast_is_against_unmatched_queries_and_spares_the_caption_queries():
    queries = torch.eye(3)[None].requires_grad_()
    for_captions = torch.eye(3)[None].requires_grad_()
    total = contrast_loss(queries, for_captions, torch.tensor([[True, True, False]]))
    assert total.item() == pytest.approx(2 * math.log1p(math.exp(-1 / 0.15)), rel=1e-3)
    total.backward()
    assert for_captions.grad is None


def test_two_stage_queries_spread_over_the_events():
    spans = torch.tensor([[[0.2, 0.2], [0.21, 0.2], [0.7, 0.2]]])
    proposals = FrameProposals(torch.zeros(1, 3, 1), spans, torch.tensor([[3.0, 2.9, 0.0]]))
    assert best_frames(proposals, 2).tolist() == [[0, 2]]


@pytest.mark.parametrize(("size", "barred"), [(0, []), (1, [2, 3, 4]), (2, [3]), (3, [])])
def test_the_bar_on_repeats(size, barred):
    scores = torch.zeros(1, 6)
    decoding.bar_words(scores, torch.tensor([[2, 3, 4, 2]]), size)
    assert scores[0].isinf().nonzero()[:, 0].tolist() == [UNKNOWN, *barred]


@pytest.fixture(scope="module")
def records(shared_output):
    return list(Shards.open(make_job("mccl-demo", shared_output, SMALL_DEMO).shards).records("val"))


def test_one_beam_and_the_first_sample_are_the_greedy_caption(trained_mccl, records):
    model = load(trained_mccl[1])
    network, batch = model.network, collate([model.preparer.inputs(records[0][0])], CPU)
    with torch.inference_mode():
        memory, outputs = network._generate(network.enriched_frames(batch)[0], batch)
        subjects = network._subjects(outputs[-1])
        search = network._search(memory)._replace(max_words=8, settings=Search())
        words, totals = search.sample(subjects)
        torch.testing.assert_close(search.beam_search(subjects), (words[:, 0], totals[:, 0]))
        drawn, _ = search.sample(subjects, 4)
    assert torch.equal(drawn[:, :1], words)


def test_a_wider_beam_finds_the_likelier_caption_that_starts_with_a_less_likely_word():
    # After END, word 2 is likelier than 3. But 3 is surely followed by 4, and 2 by anything.
    chances = torch.full((5, 5), 1e-6)
    chances[END, 2:4], chances[2] = (
        torch.tensor([0.6, 0.4]),
        torch.tensor([0.3, 0, 0.2, 0.25, 0.25]),
    )
    chances[3, 4] = chances[4, END] = 1
    descriptor = Descriptor(5, Model(width=64, levels=1, descriptor_width=4))
    descriptor.advance = lambda _, __, word, state, cell: (chances[word].log(), state, cell)
    subjects = Subjects(torch.tensor([0]), torch.zeros(1, 64), torch.zeros(1), torch.ones(1, 1, 1))
    source = descriptor.read(torch.zeros(1, 2, 64), Levels([2], 4))
    for beams, expected, chance in [(1, [2, END, END], 0.6), (3, [3, 4, END], 0.4)]:
        search = decoding.CaptionSearch(descriptor, source, 3, Search(beams=beams))
        words, total = search.beam_search(subjects)
        assert (words.tolist(), total.exp().item()) == ([expected], pytest.approx(chance))


def test_a_model_that_stammers_can_be_barred_from_repeating_a_word(trained_mccl, records):
    def repeats(settings):
        model = load(trained_mccl[1], settings=settings)
        model.network.descriptor.output.bias.data[2] += 100
        found = evaluation.predict(model, records)
        captions = [e.sentence.split() for events in found.values() for e in events]
        return sum(len(words) - len(set(words)) for words in captions)

    assert repeats({}) > 0
    assert repeats({"model.decoding": {"beams": 3, "no_repeat_ngram": 1}}) == 0
