"""Deformable attention and the descriptor against slow loops, in values and in gradients."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from densecue.families.mccl import decoding
from densecue.families.mccl.descriptor import Descriptor, Subjects, pack_words
from densecue.families.mccl.encoder import DeformableAttention, Levels
from densecue.families.mccl.settings import Model, Search

SIZES, HEADS, POINTS, WIDTH = [7, 4, 1], 2, 3, 64
SETTINGS = Model(width=WIDTH, levels=3, heads=HEADS, points=POINTS, descriptor_width=12)


def sample(level, place):
    """Linear interpolation among positions at (i + 0.5) / n, with zeros outside."""
    exact = place * len(level) - 0.5
    left = math.floor(exact.item())
    rows = [row for row in (left, left + 1) if 0 <= row < len(level)]
    return sum(((1 - abs(exact - row)) * level[row] for row in rows), torch.zeros_like(level[0]))


def samples(values, reference, offsets):
    found = []
    for level, level_offsets in zip(values.split(SIZES), offsets.view(3, POINTS), strict=True):
        for offset in level_offsets:
            if len(reference) == 1:
                found.append(sample(level, reference[0] + offset / len(level)))
            else:
                found.append(sample(level, reference[0] + offset / POINTS * reference[1] / 2))
    return torch.stack(found)


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module.eval()


def assert_same_values_and_gradients(fast, slow, inputs):
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    probe = torch.randn_like(fast)
    gradients = [torch.autograd.grad((out * probe).sum(), inputs) for out in (fast, slow)]
    for found, expected in zip(*gradients, strict=True):
        assert expected.abs().max() > 0
        torch.testing.assert_close(found, expected, atol=1e-4 * expected.abs().max(), rtol=1e-3)


def test_the_slow_loop_is_grid_sample():
    level, places = torch.randn(5, 3), torch.linspace(-0.3, 1.3, 23)
    grid = torch.stack([2 * places - 1, torch.zeros(23)], dim=-1)[None, None]
    expected = F.grid_sample(level.T[None, :, None], grid, align_corners=False)[0, :, 0].T
    torch.testing.assert_close(torch.stack([sample(level, place) for place in places]), expected)


@pytest.mark.parametrize("reference_size", [1, 2])
def test_deformable_attention(reference_size):
    attention = randomised(DeformableAttention(SETTINGS))
    queries = torch.randn(2, 3, WIDTH, requires_grad=True)
    memory = torch.randn(2, sum(SIZES), WIDTH, requires_grad=True)
    reference = torch.rand(2, 3, reference_size, requires_grad=True)

    def slowly(video, query):
        values = attention.values(memory[video]).chunk(HEADS, dim=-1)
        offsets = attention.offsets(queries[video, query]).chunk(HEADS)
        scores = attention.scores(queries[video, query]).chunk(HEADS)
        heads = [
            scores[head].softmax(0) @ samples(values[head], reference[video, query], offsets[head])
            for head in range(HEADS)
        ]
        return attention.output(torch.cat(heads))

    slow = torch.stack([torch.stack([slowly(v, q) for q in range(3)]) for v in range(2)])
    fast = attention(queries, reference, memory, Levels(SIZES, POINTS))
    with torch.no_grad():
        gathered = attention(queries, reference, memory, Levels(SIZES, POINTS))
    torch.testing.assert_close(gathered, slow, atol=1e-4, rtol=1e-4)
    inputs = [queries, memory, reference, *attention.parameters()]
    assert_same_values_and_gradients(fast, slow, inputs)


def slow_descriptor(descriptor, memory, query, reference):
    """A function from the previous word to the next one's logits, on torch's own LSTM cell."""
    parts = (descriptor.word_gates, descriptor.query_gates, descriptor.feature_gates)
    weights = {
        "weight_ih": torch.cat([part.weight for part in parts], dim=1),
        "weight_hh": descriptor.state_gates.weight,
    }
    lstm = torch.nn.LSTMCell(12 + 2 * WIDTH, 12, bias=False)
    state = (torch.zeros(12), torch.zeros(12))

    def step(word):
        nonlocal state
        offsets = descriptor.state_offsets(state[0]) + descriptor.query_offsets(query)
        found = samples(descriptor.values(memory), reference, offsets)
        scores = descriptor.score(
            torch.tanh(descriptor.keys(found) + descriptor.state_key(state[0]))
        )
        feature = scores[:, 0].softmax(0) @ found
        inputs = torch.cat([descriptor.embedding.weight[word], query, feature])
        state = torch.func.functional_call(lstm, weights, (inputs, state))
        return descriptor.output(state[0]).log_softmax(0)

    return step


@pytest.mark.parametrize("keep_padding", [False, True])
@pytest.mark.parametrize("reference_size", [1, 2])
def test_descriptor(reference_size, keep_padding):
    descriptor, levels = randomised(Descriptor(6, SETTINGS)), Levels(SIZES, POINTS)
    memory = torch.randn(2, sum(SIZES), WIDTH, requires_grad=True)
    video, queries = torch.tensor([1, 0, 1]), torch.randn(3, WIDTH, requires_grad=True)
    reference = torch.rand(3, reference_size)
    subjects = Subjects(video, queries, reference[:, 0], levels.step(reference))
    captions = [[4, 0], [2, 1, 5, 0], [3, 3, 0]]

    def speaker(event):
        return slow_descriptor(descriptor, memory[video[event]], queries[event], reference[event])

    slow = []
    for event, caption in enumerate(captions):
        step = speaker(event)
        pairs = zip([0, *caption], caption, strict=False)
        slow.append(-torch.stack([step(before)[word] for before, word in pairs]).mean())
    words = np.array([caption + [0] * (5 - len(caption)) for caption in captions])
    source = descriptor.read(memory, levels)
    packed = pack_words(words, np.array([2, 4, 3]), keep_padding, memory.device)
    fast = descriptor.caption_losses(source, subjects, packed)
    inputs = [memory, queries, *descriptor.parameters()]
    assert_same_values_and_gradients(fast, torch.stack(slow), inputs)

    with torch.inference_mode():
        found, totals = decoding.CaptionSearch(descriptor, source, 5, Search()).sample(subjects)
        for event in range(3):
            step, said, total = speaker(event), [], 0.0
            while len(said) < 5:
                scores = step(said[-1] if said else 0)
                word = max([0, 2, 3, 4, 5] if said else [2, 3, 4, 5], key=scores.__getitem__)
                if word == 0:
                    break
                said, total = [*said, word], total + scores[word].item()
            assert [word for word in found[event, 0].tolist() if word] == said
            assert totals[event].item() == pytest.approx(total, abs=1e-4)
