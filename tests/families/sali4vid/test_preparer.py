from dataclasses import replace

import numpy as np
import pytest

from densecue.data.shards import Shards
from densecue.families.sali4vid.preparer import Assets
from densecue.families.sali4vid.vocabulary import EOS
from densecue.schema import Event, Video
from densecue.training.examples import Examples
from tests.families.sali4vid.small import preparer_of, small_job

CHOP = Event(2.0, 6.0, "chop the onion")


def video_of(frames, duration=10.0, speech=()):
    features = np.random.default_rng(0).normal(size=(frames, 64)).astype(np.float32)
    return Video("new", duration, features, speech)


def test_a_long_video_is_sampled(output):
    video = video_of(10)
    example = preparer_of(small_job(output, {"prepare.frames": 4})).inputs(video)
    assert np.array_equal(example["frames"], video.features[[0, 2, 5, 7]])


def test_a_short_videos_weights_span_its_real_frames(output):
    targets = preparer_of(small_job(output)).targets(video_of(5), [CHOP])
    assert targets["saliency"] == pytest.approx([0.1189, 0.4910, 0.7758, 0.4910, 0.1189], abs=1e-4)
    assert targets["in_event"].tolist() == [False, True, True, True, False]


def test_a_short_videos_segments_ignore_the_padding(output):
    still = Video("still", 5.0, np.ones((5, 64), np.float32))
    assert preparer_of(small_job(output)).inputs(still)["segment_count"] == 1


def test_features_are_centred_on_the_training_split(output):
    job = small_job(output, {"prepare.centre_features": True})
    training = [video.features for video, _ in Shards.open(job.shards).records("train")]
    video = video_of(3)
    centred = video.features - np.mean([f.astype(float).mean(0) for f in training], axis=0)
    expected = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    assert preparer_of(job).inputs(video)["frames"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("exclude", [True, False])
def test_each_segment_gets_the_mean_of_its_nearest_captions(output, exclude):
    retrieval = {"segmentation": "windows", "k": 3, "store": {"exclude_own_captions": exclude}}
    job = small_job(output, {"prepare.retrieval": retrieval, "prepare.frames": 64})
    records = list(Shards.open(job.shards).records("train"))
    owners = np.array([video.id for video, events in records for _ in events])
    video = records[0][0]
    embeddings = Assets(Examples(job.examples).assets).store.embeddings
    embeddings = embeddings[owners != video.id] if exclude else embeddings
    windows = np.split(video.features.astype(float), range(10, len(video.features), 10))
    expected = [embeddings[np.argsort(-embeddings @ w.mean(0))[:3]].mean(0) for w in windows]
    prepared = next(Examples(job.examples).read([0]))
    assert prepared["retrieved"] == pytest.approx(np.array(expected), abs=1e-5)


@pytest.mark.parametrize("speech", [(), (Event(1, 2, ""), Event(2, 3, " \n"))])
def test_absent_and_empty_speech_are_a_lone_eos(output, speech):
    example = preparer_of(small_job(output)).inputs(video_of(5, speech=speech))
    assert example["speech"].tolist() == [EOS]


@pytest.mark.parametrize(("limit", "cut"), [(7, 0), (6, 1)])
def test_cut_sequences_end_in_eos_and_are_counted(output, limit, cut):
    limits = {"prepare.max_speech_tokens": limit, "prepare.max_target_tokens": limit}
    job = small_job(output, limits)
    preparer, video = preparer_of(job), video_of(5, speech=(CHOP,))
    # Two times, three words, a full stop and the EOS.
    for tokens in (preparer.inputs(video)["speech"], preparer.targets(video, [CHOP])["target"]):
        assert (len(tokens), tokens[-1]) == (limit, EOS)
    assert preparer.tally[f"transcripts cut to {limit} tokens"] == cut
    assert preparer.tally[f"targets cut to {limit} tokens"] == cut
    assert preparer.tally["events cut from the targets"] == cut
    assert Examples(job.examples).counts[f"targets cut to {limit} tokens (training)"] == 16


def test_events_too_short_for_the_time_tokens_are_counted(output):
    preparer = preparer_of(small_job(output))
    preparer.targets(video_of(5), [replace(CHOP, end=2.01), CHOP])
    assert +preparer.tally == {"events that start and end in one time bin": 1}
