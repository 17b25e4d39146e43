from itertools import combinations, islice, pairwise

import numpy as np
import pytest

import densecue
from densecue import Event
from densecue.config.card import load_card
from densecue.data.prepare import prepare_shards
from densecue.inference.windows import join, windows
from densecue.schema import Video


def overlap(a, b):
    return (min(a.end, b.end) - max(a.start, b.start)) / (max(a.end, b.end) - min(a.start, b.start))


@pytest.mark.parametrize("seed", range(20))
def test_windows_that_see_the_truth_give_back_the_truth(seed):
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.choice([2, 5, 11, 70], 40)).tolist()
    truth = [Event(a, b, f"s{n % 3}") for n, (a, b) in enumerate(pairwise(edges))]
    video = Video("v", edges[-1], np.zeros((2 * edges[-1], 1)), speech=tuple(truth))
    # A window's speech is the truth, cut at its edges and in its own time.
    found = ((window, window.video.speech) for window in windows(video, 30))
    assert join(found, video.duration) == truth


def test_of_two_descriptions_the_one_far_from_a_cut_stays():
    first, second, third = windows(Video("v", 40, np.zeros((40, 1))), 20)
    found = [
        (first, [Event(1, 8, "a"), Event(17, 20, "a glimpse")]),
        (second, [Event(7, 14, "whole")]),
        (third, [Event(0, 4, "a tail"), Event(12, 20, "z")]),
    ]
    assert join(found, 40) == [Event(1, 8, "a"), Event(17, 24, "whole"), Event(32, 40, "z")]


def test_a_long_video_is_captioned_throughout(trained_mccl, monkeypatch):
    """A reader that is always right, and gives six events at most, stands in for the training."""
    model = densecue.load(trained_mccl[1])
    truth = [Event(start, start + 10, f"step {start}") for start in range(0, 900, 10)]
    features = np.repeat(np.eye(64)[np.arange(90) % 64], 10, axis=0)

    def read(videos):
        return ((video.id, list(video.speech[:6])) for video in videos)

    monkeypatch.setattr(model, "predict", read)
    assert model.caption(features, speech=truth) == truth
    assert model.caption(features, speech=truth, windows=False) == truth[:6]


def test_a_trained_model_finds_in_a_long_video_what_it_finds_in_its_parts(
    trained_mccl, shared_output
):
    model = densecue.load(trained_mccl[1])
    records = prepare_shards(load_card("demo"), shared_output).records("val")
    truth, alone, parts, start = [], [], [], 0.0
    for video, events in islice(records, 30):
        truth += [Event(start + e.start, start + e.end, e.sentence) for e in events]
        found = model.caption(video.features, video.duration)
        alone += [Event(start + e.start, start + e.end, e.sentence) for e in found]
        parts.append(video.features)
        start += video.duration
    features = np.concatenate(parts)

    def recalled(events):
        found = [(e, e.sentence.lower().rstrip(".")) for e in events]
        return np.mean(
            [any(overlap(e, t) > 0.3 and s == t.sentence for e, s in found) for t in truth]
        )

    events, whole = (model.caption(features, windows=windows) for windows in (True, False))
    # Beside the same weights on the short videos, so that how well they were trained cancels.
    assert recalled(events) > 0.65 * recalled(alone) > 6 * recalled(whole)
    assert all(0 <= event.start <= event.end <= start for event in events)
    assert not [
        a for a, b in combinations(events, 2) if a.sentence == b.sentence and overlap(a, b) > 0
    ]
