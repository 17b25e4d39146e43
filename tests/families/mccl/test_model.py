import json
import math

import numpy as np
import pytest
import torch

from densecue import Event, InputError, load
from densecue.data.shards import Shards
from densecue.families import get_family
from densecue.families.mccl.encoder import attend_to_captions
from densecue.families.mccl.preparer import Assets
from densecue.training.examples import Examples
from densecue.training.loop import build_network
from tests.data.folders import video, write_dataset
from tests.local import SMALL_DEMO, batch_of, make_job, train

SWITCHES = {
    "default": {},
    "replace": {"model.fusion": "replace"},
    "no retrieval": {"prepare.retrieval.enabled": False},
    "own captions": {"prepare.retrieval.store.exclude_own_captions": False},
    "no concepts": {"prepare.concepts.enabled": False},
    "concepts not added": {"model.add_concepts_to_frames": False},
    "no triplets": {"loss.triplet_samples": 0},
    "location": {"loss.matching": "location"},
    "semantic": {"loss.matching": "semantic"},
    "location giou": {"loss.location_giou_weight": 2},
    "true segments": {"model.true_segments": True},
    "two stages": {"model.two_stage": True},
    "span features": {"model.span_features": True},
    "caption queries": {"model.caption_queries": True},
    "overlap": {"loss.overlap_weight": 0.5},
    "softened counter": {"loss.counter": "softened"},
    "mean pooling": {"prepare.pooling": "mean"},
    "one query": {"model.queries": 1, "model.max_events": 1},
}
PDVC = {
    "prepare.retrieval.enabled": False,
    "prepare.concepts.enabled": False,
    "loss.matching": "location",
    "loss.caption_weight": 2,
}


def network_and_batch(output, settings, rows=range(8)):
    job = make_job("mccl-demo", output, {**SMALL_DEMO, **settings})
    return build_network(job).eval(), batch_of(job, rows)


def total(terms):
    return sum(term.weight * term.sum / term.count for term in terms.values())


def test_every_switch_gives_another_loss_that_can_be_trained(shared_output):
    losses = set()
    for settings in SWITCHES.values():
        network, batch = network_and_batch(shared_output, settings)
        terms = network(batch)
        assert {name: term.count for name, term in terms.items()} == network.loss_counts(batch)
        total(terms).backward()
        assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)
        losses.add(round(total(terms).item(), 5))
    assert len(losses) == len(SWITCHES)


def test_eq_15_weights_and_counts(shared_output):
    network, batch = network_and_batch(shared_output, {})
    events = batch["event_count"].sum().item()
    layer = {
        "giou": 4,
        "caption": 1,
        "semantic": 0.5,
        "focal": 2,
        "location_giou": 4,
        "agreement": 0,
    }
    expected = {name: (weight, events) for name, weight in layer.items()} | {"count": (0.5, 8)}
    expected |= {f"{name}_layer1": value for name, value in expected.items()}
    expected |= {"triplet": (1, 8), "mil": (1, 8)}
    assert {name: (t.weight, t.count) for name, t in network(batch).items()} == expected


def test_with_all_three_parts_off_it_is_pdvc_and_needs_no_text_encoder(shared_output):
    unusable = {
        "dataset.text_encoder.kind": "open_clip",
        "dataset.text_encoder.clip_weights": "none",
    }
    network, batch = network_and_batch(shared_output, PDVC | unusable)
    weights = {name: term.weight for name, term in network(batch).items() if "layer" not in name}
    assert weights == {"caption": 2, "giou": 4, "focal": 2, "count": 0.5}
    assert {name.split(".")[0] for name in network.weights()} == {"generator", "descriptor"}


@pytest.mark.parametrize("fusion", ["residual", "replace"])
def test_eq_2_and_7_enrich_the_frames(shared_output, fusion):
    network, batch = network_and_batch(shared_output, {"model.fusion": fusion})
    frames = batch["frames"].float()
    fused = attend_to_captions(frames, batch["retrieved"].float()) + frames * (fusion == "residual")
    detector = network.detector
    expected = fused + detector.classifier(fused).sigmoid() @ detector.embeddings
    torch.testing.assert_close(network.enriched_frames(batch)[0], expected)


def test_prepared_vectors_have_unit_variance_on_the_training_split(shared_output):
    _, batch = network_and_batch(shared_output, {}, rows=range(21))
    for name in ("frames", "retrieved"):
        vectors = batch[name].float().flatten(0, 1)
        assert vectors.mean(dim=0).abs().max() < 0.01
        assert (vectors.std(dim=0, correction=0) - 1).abs().max() < 0.01


@pytest.mark.parametrize("switch", ["default", "true segments", "one query"])
def test_a_batchs_loss_is_the_sum_of_its_videos(shared_output, switch):
    network, batch = network_and_batch(shared_output, SWITCHES[switch])
    assert len(batch["event_count"].unique()) > 1
    alone = [network(network_and_batch(shared_output, SWITCHES[switch], [r])[1]) for r in range(8)]
    for name, term in network(batch).items():
        assert term.sum.item() == pytest.approx(sum(t[name].sum.item() for t in alone), rel=1e-4)


def test_assets_targets_and_counts_of_a_tiny_data_set(tmp_path):
    train_split = {
        "a": video(10, (0, 5, "Cut the onion."), (5, 10, "The onion is fried in the big pan")),
        "b": video(20, (5, 10, "cut the bread")),
    }
    val_split = {"c": video(10, (0, 5, "zebra zebra zebra"))}
    rng = np.random.default_rng(0)
    write_dataset(
        tmp_path, train_split, val_split, {id_: rng.normal(size=(10, 4)) for id_ in "abc"}
    )
    (tmp_path / "words.json").write_text(json.dumps({"onion": [1, 0, 0, 0], "bread": [0, 1, 0, 0]}))
    settings = {
        "dataset": str(tmp_path / "mine.yaml"),
        "dataset.text_encoder.kind": "word_vectors",
        "prepare": {"min_word_count": 2, "max_words": 4, "concepts.count": 4},
        "model": {"queries": 1, "max_events": 1},
    }
    job = make_job("mccl-demo", tmp_path / "out", settings)
    examples = Examples(job.examples)
    assets = Assets(examples.assets)
    assert assets.vocabulary.encode("the Cut onion zebra") == [2, 4, 3, 1]
    assert assets.concepts == ["cut", "onion", "big", "bread"]
    assert assets.concept_priors == pytest.approx([2.5 / 3, 0.5, 0.5, 0.5])
    assert not any("zebra" in caption for caption in assets.store.captions)

    first, second, held_out = examples.read(range(3))
    assert first["words"].tolist() == [[4, 2, 3, 1, 0], [2, 3, 1, 1, 0]]
    assert first["concepts"].tolist() == [True, True, True, False]
    assert second["spans"].tolist() == [[0.375, 0.25]]
    assert second["caption_embeddings"].tolist() == [[0, 1, 0, 0]]
    # Each video retrieves the other's captions: only bread, or only onion.
    assert np.sign(first["retrieved"][0, :2]).tolist() == [-1, 1]
    assert set(held_out) == {"frames", "retrieved", "duration"}
    assert examples.counts == {
        "captions cut to prepare.max_words (training)": 1,
        "events unmatched for lack of model.queries (training)": 1,
        "videos whose event count is capped at model.max_events (training)": 1,
        "words too rare for the vocabulary (training)": 4,
    }


@pytest.mark.slow
def test_the_true_segments_variant_describes_exactly_the_given_spans(shared_output):
    settings = {"model.true_segments": True, "train.epochs": 4}
    job = make_job("mccl-demo", shared_output, settings, name="true-segments")
    reports, bundle = train(job)
    assert reports[-1].scores["f1"] == pytest.approx(100)
    assert not {"giou", "focal", "count"} & set(reports[-1].losses)

    captioner = load(bundle)
    records = list(Shards.open(job.shards).records("val"))
    item, events = max(records, key=lambda record: len(record[1]))
    spans = [(event.start, event.end) for event in reversed(events)]
    found = captioner.caption(item.features, segments=spans)
    assert [(event.start, event.end) for event in found] == spans
    assert [e.sentence.split()[0].lower() for e in found] == [
        e.sentence.split()[0] for e in reversed(events)
    ]
    assert captioner.caption(item.features, segments=[]) == []
    with pytest.raises(InputError, match="needs `segments`"):
        captioner.caption(item.features)


@pytest.mark.parametrize("name", ["mccl-activitynet", "mccl-youcook2"])
def test_the_papers_sizes_take_a_step_and_predict(shared_output, name):
    job = make_job(name, shared_output, {"dataset": "demo", **SMALL_DEMO})
    network = build_network(job)
    loss = total(network(batch_of(job, range(2))))
    loss.backward()
    assert math.isfinite(loss.item())
    preparer = get_family("mccl").preparer(job.recipe.preparation(), Examples(job.examples).assets)
    item, _ = next(Shards.open(job.shards).records("val"))
    batch = {key: torch.from_numpy(array)[None] for key, array in preparer.inputs(item).items()}
    with torch.inference_mode():
        (events,) = network.eval().predict(batch)
    assert 1 <= len(events) <= job.recipe.model.max_events
    assert all(isinstance(e, Event) and 0 <= e.start <= e.end <= item.duration for e in events)
