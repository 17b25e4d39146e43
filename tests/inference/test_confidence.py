"""A confidence is the chance of being right, and a model says nothing of what it does not know."""

import numpy as np
import pytest

from densecue import Event, load
from densecue.config.decoding import Decoding
from densecue.data.shards import Shards
from densecue.inference.confidence import (
    Familiarity,
    calibrated,
    calibration_error,
    fit_calibration,
    is_right,
)
from densecue.schema import Video
from tests.cases.toy_sets import write
from tests.local import make_job, train

TRUE = Event(0, 10, "chop the red onion")


@pytest.mark.parametrize(
    ("event", "right"),
    [
        (Event(0, 10, "Chop the red onion."), True),
        (Event(0, 5, "chop the green pepper"), True),
        (Event(0, 4.9, "chop the red onion"), False),
        (Event(0, 10, "wash the blue plate"), False),
    ],
)
def test_a_right_event_has_half_of_the_span_and_half_of_the_words(event, right):
    assert is_right(event, [Event(20, 30, event.sentence), TRUE]) == right


def overconfident(seed):
    """An event of confidence c is right with the chance c³ / (1 + c³)."""
    rng = np.random.default_rng(seed)
    predictions = {
        f"v{n}": [Event(0, 10, TRUE.sentence if rng.random() < c**3 / (1 + c**3) else "no", c)]
        for n, c in enumerate(rng.uniform(0.3, 1, 3000))
    }
    return predictions, [dict.fromkeys(predictions, (TRUE,))]


def test_calibration_holds_on_other_events():
    line = fit_calibration(*overconfident(0))
    assert line == pytest.approx([3, 0], abs=0.4)
    predictions, references = overconfident(1)
    after = {id_: calibrated(e, Decoding(calibration=line)) for id_, e in predictions.items()}
    assert calibration_error(predictions, references) > 0.35
    assert calibration_error(after, references) < 0.04


@pytest.mark.parametrize("events", [[], [Event(0, 10, TRUE.sentence, 0.5)], [Event(0, 1, "no", 0)]])
def test_few_events_give_a_finite_calibration_that_keeps_the_order(events):
    slope, intercept = fit_calibration({"v": events}, [{"v": [TRUE]}])
    assert 0 < slope < 2
    assert abs(intercept) < 3


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    settings = {"dataset": str(write(folder / "toy")), "train.epochs": 12, "model.width": 32}
    job = make_job("framewise-auto", folder, settings | {"validation.every": 12})
    return train(job)[1], [video for video, _ in Shards.open(job.shards).records("val")]


def test_the_models_own_domain_keeps_its_events(fitted):
    bundle, videos = fitted
    dropping, keeping = load(bundle), load(bundle, settings={"decoding.drop_unfamiliar": False})
    counts = [sum(len(m.caption(v.features)) for v in videos) for m in (dropping, keeping)]
    assert counts[0] > 0.8 * counts[1] > len(videos)


@pytest.mark.parametrize("kind", ["another domain", "noise", "a constant"])
def test_an_unfamiliar_video_gets_no_event_and_a_note(fitted, kind, caplog):
    rng = np.random.default_rng(1)
    frames = {
        "another domain": rng.normal(size=(3, 32)).repeat(20, 0) + 0.5 * rng.normal(size=(60, 32)),
        "noise": rng.normal(size=(60, 32)),
        "a constant": np.ones((60, 32)),
    }[kind]
    allow = ["other_features"]
    assert load(fitted[0]).caption(frames, allow=allow) == []
    assert "unlike all that the model trained on" in caplog.text
    kept = load(fitted[0], settings={"decoding.drop_unfamiliar": False}).caption(
        frames, allow=allow
    )
    assert {event.confidence for event in kept} == {0}


def scenes(looks, rng):
    """A video for each row, with one event."""
    return [
        (Video("", 10, look + 0.1 * rng.normal(size=(10, 64))), [Event(0, 10, "")])
        for look in looks
    ]


def test_a_rare_scene_and_the_scenes_of_a_start_stay_familiar():
    rng = np.random.default_rng(0)
    *common, rare, earlier, unseen = rng.normal(size=(7, 64))
    start = Familiarity.fit(scenes([earlier, earlier, *common], rng))
    # There are more events than prototypes, so a sample of them could miss the rare one.
    known = Familiarity.fit(scenes([*common * 400, rare], rng), start)
    asked = scenes([common[0], rare, earlier, unseen], rng)
    assert [known.are_familiar(*video) for video in asked] == [[True], [True], [True], [False]]


def test_the_mean_frame_is_unfamiliar_whichever_way_it_leans():
    rng = np.random.default_rng(0)
    looks = rng.normal(size=(4, 64))
    known = Familiarity.fit(scenes([*looks] * 5, rng))
    blurs = [looks.mean(axis=0) + share * (looks[0] - looks.mean(axis=0)) for share in (0.2, 1)]
    assert [known.are_familiar(*video) for video in scenes(blurs, rng)] == [[False], [True]]


def test_where_no_two_training_videos_are_alike_nothing_is_unfamiliar():
    rng = np.random.default_rng(0)
    known = Familiarity.fit(scenes(rng.normal(size=(100, 64)), rng))
    asked = scenes(rng.normal(size=(50, 64)), rng)
    assert np.mean([known.are_familiar(*video) for video in asked]) > 0.9
