"""The paper's equations against values worked out by hand, or by plain loops."""

import itertools
import math

import numpy as np
import pytest
import torch

from densecue.families.mccl import decoding, encoder, loss, preparer
from densecue.families.mccl.encoder import Pyramid, head_directions, sine_code
from densecue.families.mccl.generator import Localiser, Proposals, giou_of_centre_length
from densecue.families.mccl.loss import location_losses
from densecue.families.mccl.preparer import Vocabulary, choose_concepts, choose_vocabulary
from densecue.families.mccl.settings import Loss, Model
from densecue.words import split_words
from tests.families.mccl.layers import layer_losses

LN2, LN3 = math.log(2), math.log(3)


def close(tensor, expected):
    torch.testing.assert_close(tensor, torch.tensor(expected).float(), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("have", "want", "rows"), [(9, 3, [1, 4, 7]), (2, 4, [0, 0, 1, 1]), (1, 2, [0, 0])]
)
def test_resampling_takes_the_nearest_frame(have, want, rows):
    assert preparer.resample(np.arange(have)[:, None], want)[:, 0].tolist() == rows


def test_chunks_are_means_of_neighbouring_frames():
    values = np.arange(10, dtype=np.float32)[:, None]
    assert preparer.chunk_means(values, 5)[:, 0].tolist() == [0.5, 2.5, 4.5, 6.5, 8.5]
    assert preparer.chunk_means(values, 4)[:, 0].tolist() == [0.5, 3, 5.5, 8]


def test_eq_2_attention():
    # With d = 4 the first frame's scores are ln 3 and 0, so its weights are 3/4 and 1/4.
    video = torch.tensor([[[2 * LN3, 0, 0, 0], [0.0, 0, 5, 0]]])
    retrieved = torch.tensor([[[1.0, 0, 0, 0], [0, 4, 0, 0]]])
    close(encoder.attend_to_captions(video, retrieved), [[[0.75, 1, 0, 0], [0.5, 2, 0, 0]]])


def test_eq_3_to_5_concepts():
    detector = encoder.ConceptDetector(2, [0.5, 0.25])
    close(detector.classifier.bias.data, [0, -LN3])
    detector.classifier.weight.data = torch.tensor([[LN3, 0], [0, LN3]])
    detector.importance.weight.data = torch.tensor([[LN3, 0]])
    by_frame, by_video = detector(torch.eye(2)[None])
    close(by_frame, [[[0.75, 0.25], [0.5, 0.5]]])
    # The frames' attention is 3/4 and 1/4.
    close(by_video, [[11 / 16, 5 / 16]])
    losses = encoder.mil_losses(by_video.expand(2, 2), torch.tensor([[True, False], [True, True]]))
    close(losses, [-2 * math.log(11 / 16), -math.log(11 / 16 * 5 / 16)])


def test_eq_8_triplets():
    # The anchor is (0.6, 0.8, 0): its cosines with the three concepts are 0.6, 0.8 and 0.
    probabilities, embeddings = torch.tensor([[0.3, 0.2, 0]]), torch.diag(torch.tensor([1.0, 2, 3]))
    positive, negative = torch.eye(3)[None, [0, 1]], torch.eye(3)[None, [1, 2]]
    losses = encoder.triplet_losses(
        probabilities, torch.stack([positive, negative]), embeddings, 0.5
    )
    close(losses, [((0.8 - 0.6 + 0.5) + 0) / 2])


def test_triplet_samples_are_subsets_of_equal_size_drawn_from_the_videos_seed():
    labels = torch.tensor([[1, 1, 1, 0, 0, 0, 0], [0] * 7, [1] * 7]).bool()
    positive, negative = encoder.sample_triplets(labels, torch.tensor([5, 6, 7]), 200)
    assert len({tuple(row.tolist()) for row in positive[0]}) == 7
    assert not positive[0, :, 3:].any()
    assert not negative[0, :, :3].any()
    assert torch.equal(positive.sum(-1), negative.sum(-1))
    assert positive[0].sum(-1).min() == 1
    assert encoder.has_triplets(labels).tolist() == [True, False, False]
    alone, _ = encoder.sample_triplets(labels[[1, 0]], torch.tensor([9, 5]), 200)
    assert torch.equal(alone[1], positive[0])


def test_giou():
    first = torch.tensor([[0.2, 0.4], [0.1, 0.2], [0.5, 0.2]])
    second = torch.tensor([[0.4, 0.4], [0.9, 0.2], [0.5, 0.8]])
    close(giou_of_centre_length(first, second), [1 / 3, -0.6, 0.25])


def test_focal_terms_and_location_cost():
    positive, negative = 0.25 * 0.25**2 * -math.log(0.75), 0.75 * 0.75**2 * -math.log(0.25)
    close(torch.cat(loss.focal_terms(torch.tensor([LN3]))), [positive, negative])
    spans, true = torch.tensor([[[0.2, 0.4]]]), torch.tensor([[[0.4, 0.4]]])
    proposals = Proposals(spans, torch.tensor([[LN3]]), torch.empty(0))
    (cost,) = loss.matching_costs(location_losses(proposals, true), None)
    close(cost, [[[4 * (1 - 1 / 3) + 2 * (positive - negative)]]])


def test_matching_is_the_cheapest_of_all_and_matches_as_many_as_it_can():
    costs, counts = torch.rand(2, 3, 4, 6, generator=torch.Generator().manual_seed(0)), [2, 4, 6]
    matchings = loss.cheapest_matchings(costs, counts)
    for layer, (video, count) in itertools.product(range(2), enumerate(counts)):
        size, own, pairs = min(count, 4), costs[layer, video].numpy(), matchings[layer, video]
        cheapest = min(
            own[queries, events].sum()
            for queries in itertools.combinations(range(4), size)
            for events in itertools.permutations(range(count), size)
        )
        assert pairs.sum() == pairs.any(axis=0).sum() == pairs.any(axis=1).sum() == size
        assert own[pairs].sum() == pytest.approx(cheapest)


# One event at 0.2 to 0.6. Query 0 lies on it, with a cosine of 0.2 to its caption. Query 1 has a
# gIoU of 1/3, and a cosine of 0.9. So the location matching takes 0, and the semantic one takes 1.
POSITIVE = {0: 0.25 * 0.5**2 * LN2, 1: 0.25 * 0.75**2 * 2 * LN2}
NEGATIVE = {0: 0.75 * 0.5**2 * LN2, 1: 0.75 * 0.25**2 * -math.log(0.75)}


@pytest.mark.parametrize(
    ("kind", "giou", "described"),
    [("location", 0, 0), ("semantic", 2 / 3, 1), ("cyclic", 2 / 3, 0)],
)
def test_eq_10_to_14_send_each_loss_to_its_matching(kind, giou, described):
    proposals = Proposals(
        spans=torch.tensor([[[0.4, 0.4], [0.2, 0.4]]]),
        confidence=torch.tensor([[0, -LN3]]),
        count=torch.tensor([[0, LN2, 0]]),
    )
    cosines = None if kind == "location" else torch.tensor([[[0.2], [0.9]]])
    batch = {"event_count": torch.tensor([1]), "spans": torch.tensor([[[0.4, 0.4]]])}
    sums, queries = layer_losses(proposals, cosines, batch, Loss(matching=kind))
    expected = {"giou": giou, "focal": POSITIVE[described] + NEGATIVE[1 - described], "count": LN2}
    if kind != "location":
        expected |= {"semantic": 0.8, "location_giou": 0, "agreement": 0}
    assert {name: float(value) for name, value in sums.items()} == pytest.approx(expected, abs=1e-5)
    assert queries.tolist() == [described]


def test_refinement_adds_in_logit_space():
    queries, settings = torch.randn(1, 1, 64), Model(width=64)
    first = Localiser(settings, is_first=True)(queries, torch.tensor([[[0.3]]]))
    close(first.spans, [[[0.3, 1 / (1 + math.e**2)]]])
    later = Localiser(settings, is_first=False)
    later.change[-1].bias.data = torch.tensor([LN3, -LN3])
    close(later(queries, torch.tensor([[[0.5, 0.75]]])).spans, [[[0.75, 0.5]]])
    close(later.confidence.bias.data.sigmoid(), [0.01])


def test_the_pyramid_and_its_codes():
    pyramid = Pyramid(8, 100, Model(width=64))
    assert pyramid.levels.sizes.flatten().tolist() == [100, 50, 25, 13]
    maps, position = pyramid(torch.randn(3, 100, 8), torch.tensor([3.2, 3.9, 4.0]))
    assert maps.shape == position.shape == (3, 188, 64)
    # The duration counts in whole seconds, and only in the second half of the code.
    torch.testing.assert_close(position[0], position[1])
    step = torch.cat([torch.zeros(32), pyramid.duration.weight[:, 3]])
    torch.testing.assert_close(position[2, 7] - position[1, 7], step)
    slow = math.pi / 2 / 100
    close(sine_code(torch.tensor(0.25), 4), [1, 0, math.sin(slow), math.cos(slow)])
    close(head_directions(8), [1, 1, 0, -1, -1, -1, 0, 1])


def test_ranking_and_counting():
    words = torch.tensor([[[5, 6, 0], [5, 0, 0], [5, 6, 7]]])
    confidence, log_probability = torch.tensor([[0, LN3, -LN3]]), torch.tensor([[-0.4, -0.7, -0.9]])
    scores = decoding.ranking_scores(confidence, words, log_probability)
    close(scores, [[0.4, 0.05, 0.15]])
    for count, least, expected in [(2, 1, [0, 2]), (0, 1, [0]), (1, 2, [0, 2]), (4, 1, [0, 2, 1])]:
        proposals = Proposals(torch.empty(0), confidence, torch.eye(5)[[count]])
        counts = decoding.event_counts(proposals, least)
        assert decoding.chosen_queries(scores, counts) == [expected]


def test_words_and_concepts():
    words = split_words(
        "She isn’t Opening the red-hot doors, which are 1/2 open; he's quickly done."
    )
    assert choose_concepts(words, 9) == ["opening", "red", "hot", "doors", "open", "done"]
    assert choose_concepts(words, 2) == ["opening", "red"]
    vocabulary = Vocabulary([" open", " door"])
    assert vocabulary.encode("open that door") == [2, 1, 3]
    assert vocabulary.sentence([2, 3, 0, 0]) == "open door"


def test_a_rare_form_of_a_word_counts_towards_its_commonest():
    vocabulary = Vocabulary(choose_vocabulary(["Cut it", "cut that", "cut it"], min_count=3))
    assert vocabulary.words[2:] == [" cut"]
    assert vocabulary.encode("Cut that") == [2, 1]
