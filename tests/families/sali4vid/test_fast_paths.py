"""The network against transformers' own passes and search, in fp32."""

import pytest
import torch
from transformers import T5Config, T5ForConditionalGeneration

from benchmarks.plain_sali4vid import plain_copy, plain_loss, plain_search
from densecue.families.sali4vid import encoder, text_model
from densecue.families.sali4vid.vocabulary import EOS, PAD
from tests.families.sali4vid.small import TRAINING_ROWS, small_network
from tests.local import CPU, batch_of


def assert_same_gradients(network, plain):
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 1e-4 * theirs.grad.norm()


@pytest.fixture
def small_groups(monkeypatch):
    """So that the demo's short transcripts fall into several groups, as real ones do."""
    monkeypatch.setattr(text_model, "_CPU_TOKENS", 30)


# The least dropout drops nothing, but takes the attention that is made for it.
@pytest.mark.parametrize("rate", [0, 1e-12])
def test_losses_and_gradients(output, small_groups, rate):
    job, network = small_network(output, {"model.dropout": rate})
    batch, plain = batch_of(job, TRAINING_ROWS), plain_copy(network)
    assert 2 < len(text_model.length_groups(batch["speech_length"].tolist(), CPU)) < 8
    found = sum(term.weight * term.sum / term.count for term in network(batch).values())
    expected = plain_loss(plain, batch)
    torch.testing.assert_close(found, expected)
    (found + expected).backward()
    assert_same_gradients(network, plain)


@pytest.mark.parametrize("feedforward", ["relu", "gated-gelu"])
def test_long_sequences_with_dropout_in_the_same_places(monkeypatch, feedforward):
    """Distances beyond the last bucket, and a fixed pattern standing in for random dropout."""

    def pattern(values, p, training=True, inplace=False):
        return values * (1 + p * torch.arange(values.numel()).view(values.shape).remainder(3))

    for module in (text_model, encoder, torch.nn.functional):
        monkeypatch.setattr(module, "dropout", pattern)
    size = {"d_model": 16, "d_kv": 4, "d_ff": 8, "num_layers": 2, "num_heads": 3, "vocab_size": 9}
    config = T5Config(**size, feed_forward_proj=feedforward, attn_implementation="eager")
    torch.manual_seed(0)
    t5, tokens = T5ForConditionalGeneration(config).train(), torch.randint(9, (2, 150))
    visible = torch.arange(150) < torch.tensor([[150], [40]])
    memory = text_model.Memory(text_model.encode(t5, tokens, visible), visible)
    found = text_model.logits(t5, text_model.decode(t5, tokens[:, :140], memory))
    expected = t5(tokens, visible, decoder_input_ids=tokens[:, :140]).logits
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "decoding",
    [
        {"beams": 4},
        {"beams": 1},
        {"beams": 3, "length_penalty": 0.5},
        {"beams": 2, "length_penalty": 2},
        {"beams": 4, "min_events": 2, "allow_overlap": False},
    ],
    ids=str,
)
@torch.inference_mode()
def test_the_search_finds_what_generate_finds(output, small_groups, decoding):
    job, network = small_network(output, {"model.decoding": decoding | {"max_tokens": 14}})
    # With tied embeddings, a new T5 would only repeat its first token, and never end.
    head = network.eval().t5.lm_head
    head.weight = torch.nn.Parameter(2 * torch.randn_like(head.weight))
    head.weight[EOS] = 3 * head.weight[EOS]
    head.bias = torch.nn.Parameter(3.0 * (torch.arange(head.out_features) == EOS))
    batch = batch_of(job, TRAINING_ROWS)
    batch["frames"] = torch.randn_like(batch["frames"][:, :1]).expand_as(batch["frames"])
    found, expected = (
        [ids[: ids.index(EOS)] if EOS in ids else ids for ids in tokens.tolist()]
        for tokens in (network.search(batch)[0], plain_search(network, batch))
    )
    assert len({len(ids) for ids in expected}) > 1, "this test needs videos that end apart"
    assert found == expected


def test_groups_hold_similar_lengths_within_a_budget():
    lengths = [1000, 3, 500, 1, 400, 2000, 510]
    assert text_model.length_groups(lengths, CPU) == [[3, 1], [4, 2], [6], [0], [5]]
    assert text_model.length_groups(lengths, torch.device("cuda")) == [[3, 1, 4, 2, 6, 0, 5]]
    assert text_model.padded([[5], [6, 7]], CPU).tolist() == [[5, PAD], [6, 7]]
