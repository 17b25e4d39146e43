"""Features of any scale are learned alike, and events too short for them are refused."""

import numpy as np
import pytest

from densecue import InputError
from densecue.data.profile import training_labels
from densecue.data.shards import Shards
from densecue.families import NAMES
from densecue.families.corpus import Moments
from densecue.jobs.train_job import checked_recipe
from densecue.runs.baseline import Probe
from densecue.training.examples import Examples
from tests.cases.toy_sets import write
from tests.families.test_languages import job_on

VARIANTS = {"clock_column": {"clock": 1000}, "tiny_scale": {"scale": 1e-8}}


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    return {name: write(folder / name, **own) for name, own in {"english": {}, **VARIANTS}.items()}


@pytest.mark.parametrize("family", NAMES)
@pytest.mark.parametrize("name", VARIANTS)
def test_a_network_sees_the_frames_that_it_would_at_the_usual_scale(
    cards, shared_output, family, name
):
    usual, found = (
        next(Examples(job_on(cards[n], family, shared_output).examples).read([0]))["frames"]
        for n in ("english", name)
    )
    # The clock takes the place of the first dimension.
    usual, found = usual[:, 1:].astype(float), found[:, 1:].astype(float)
    assert np.linalg.norm(found - usual) < 0.1 * np.linalg.norm(usual)


def test_the_probe_finds_the_same_events_at_a_tiny_scale(cards, shared_output):
    def events(name):
        shards = Shards.open(job_on(cards[name], "framewise", shared_output).shards)
        probe = Probe.fit(shards, training_labels(shards))
        return [e for video, _ in shards.records("val") for e in probe.find_events(video)]

    usual = events("english")
    assert len(usual) > 50
    assert len(set(usual) & set(events("tiny_scale"))) > 0.9 * len(usual)


def test_a_dimension_that_was_silent_in_training_is_not_blown_up():
    frames = np.random.default_rng(0).normal(size=(5000, 4))
    frames[:, :2], frames[0, 1] = 0, 1e-5
    moments = Moments(4)
    moments.add(frames)
    assert moments.mean_and_deviation()[1] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("family", NAMES)
def test_events_shorter_than_half_a_frame_are_refused_before_training(tmp_path, family):
    card = write(tmp_path / "short", seconds=0.2)
    with pytest.raises(InputError, match=r"0\.2 s, and the features' frame rate is 1 a second"):
        checked_recipe(f"{family}-auto", {"dataset": str(card)}, tmp_path)
