"""Each family's panels show what its model is really given."""

from dataclasses import replace

import numpy as np
import pytest

from densecue.data.shards import Shards
from densecue.families import get_family
from densecue.families.mccl.preparer import Assets
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.schema import Event, Video
from densecue.training.examples import Examples
from densecue.training.loop import build_network
from tests.families.sali4vid.small import small_job
from tests.local import SMALL_DEMO, make_job


def explainer_of(job, network=None):
    family = get_family(job.recipe.family)
    return family.explainer(job.recipe.preparation(), Examples(job.examples).assets, network)


def test_mccl_shows_true_concepts_where_their_events_are(trained_mccl, shared_output):
    captioner = Captioner(Bundle.open(trained_mccl[1]))
    job = make_job("mccl-demo", shared_output)
    explain = explainer_of(job, captioner.network)
    is_higher_inside = []
    for video, events in Shards.open(job.shards).records("val"):
        (panel,) = explain(video, events)
        assert len(panel.rows) == 8
        for label, values in panel.rows.items():
            word = label.removeprefix("✓ ")
            spans = [event for event in events if word in event.sentence.split()]
            assert bool(spans) == (label != word)
            times = (np.arange(len(values)) + 0.5) / len(values) * video.duration
            inside = np.array([any(e.start <= time < e.end for e in spans) for time in times])
            if spans:
                values = np.array(values)
                is_higher_inside.append(values[inside].mean() > values[~inside].mean())
    # By chance, it would be half of some 300.
    assert np.mean(is_higher_inside) > 0.8


def test_mccls_panel_is_its_detectors_probability_in_each_frame(shared_output):
    job = make_job("mccl-demo", shared_output, {**SMALL_DEMO, "prepare.retrieval.enabled": False})
    network, concept = build_network(job).eval(), Assets(Examples(job.examples).assets).concepts[3]
    # Only that concept is ever found, and only where the first dimension is high.
    classifier = network.detector.classifier.requires_grad_(False)
    classifier.weight.zero_()[3, 0] = 10
    classifier.bias.fill_(-20)
    features = np.zeros((24, 64), np.float32)
    features[:, 0], features[6:12, 0] = -1, 1
    (panel,) = explainer_of(job, network)(Video("new", 24, features), [Event(6, 12, concept)])
    label, values = next(iter(panel.rows.items()))
    assert label == f"✓ {concept}"
    assert values == pytest.approx([0] * 6 + [1] * 6 + [0] * 12, abs=1e-3)


def test_mccl_without_concepts_has_no_panel(shared_output):
    job = make_job("mccl-demo", shared_output, {**SMALL_DEMO, "prepare.concepts.enabled": False})
    record = next(Shards.open(job.shards).records("val"))
    assert explainer_of(job, build_network(job))(*record) == []


def test_sali4vid_shows_weights_segments_and_retrieved_captions(shared_output):
    job = small_job(shared_output, {"prepare.retrieval.k": 1})
    explain = explainer_of(job)
    # Two scenes of 20 s, each a frame from an event of a training video.
    (first, (chop, *_)), (second, (fry, *_)), *_ = Shards.open(job.shards).records("train")
    scenes = [first.features[int(chop.start)], second.features[int(fry.start)]]
    video = Video("unseen", 40.0, np.repeat(scenes, 20, axis=0))
    weights, segments = explain(video, [Event(20, 30, "anything")])
    assert np.argmax(weights.values) / len(weights.values) == pytest.approx(25 / 40)
    assert segments.events == [Event(0, 20, chop.sentence), Event(20, 40, fry.sentence)]
    # No events, no weights. A training video does not retrieve its own captions.
    (segments,) = explain(replace(video, id=first.id), [])
    assert segments.events[0].sentence != chop.sentence


def test_sali4vid_without_its_two_parts_has_no_panel(shared_output):
    off = {"prepare.saliency.enabled": False, "prepare.retrieval.enabled": False}
    job = small_job(shared_output, off)
    assert explainer_of(job)(*next(Shards.open(job.shards).records("val"))) == []
