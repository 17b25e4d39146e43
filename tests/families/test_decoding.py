"""Decoding as users meet it: fitted in training, and changed afterwards."""

import json
import shutil

import pytest

from densecue import InputError, load
from densecue.cli import main
from densecue.data.shards import Shards
from densecue.families import NAMES, load_recipe
from densecue.inference import evaluation
from densecue.inference.bundle import Bundle
from densecue.metrics import Scorer
from tests.cases.toy_sets import write
from tests.local import SMALL_DEMO, densecue_json, make_job, train

FITTED = {
    **SMALL_DEMO,
    "init_from": None,
    "train.epochs": 2,
    "validation.tuning_share": 0.3,
    "decoding": {"fit": True, "samples": 3},
}
CONSENSUS = {"decoding.method": "consensus", "decoding.min_events": 2}


@pytest.fixture(scope="module", params=NAMES)
def fitted(request, shared_output):
    job = make_job(f"{request.param}-demo", shared_output, FITTED, f"fitted-{request.param}")
    return (Shards.open(job.shards), *train(job))


def test_the_saved_model_earns_the_score_of_its_fitted_decoding(fitted):
    shards, reports, bundle = fitted
    assert reports[-1].best_epoch == 2
    model = load(bundle)
    assert not model.bundle.recipe.decoding.fit
    predictions = evaluation.predict(model, shards.records("tuning"))
    scores = Scorer(shards.references("tuning"), "activitynet", ["cider", "f1"]).score(predictions)
    assert scores.values == pytest.approx(
        {name: reports[-1].scores[name] for name in scores.values}
    )


@pytest.mark.parametrize("settings", [{"decoding.method": "native"}, CONSENSUS])
def test_a_video_gets_the_same_events_alone_and_in_a_batch(fitted, settings):
    shards, _, bundle = fitted
    model = load(bundle, settings=settings)
    together = evaluation.predict(model, shards.records("val"))
    assert any(together.values()) or settings is not CONSENSUS
    for video, _ in list(shards.records("val"))[:3]:
        alone = model.caption(video.features, video.duration, speech=video.speech)
        assert [e.sentence for e in alone] == [e.sentence for e in together[video.id]]
        assert [e.end for e in alone] == pytest.approx([e.end for e in together[video.id]], 1e-4)
        assert all(0 <= event.confidence <= 1 for event in alone)


@pytest.mark.slow
def test_videos_with_one_event_get_one(tmp_path):
    settings = {"dataset": str(write(tmp_path / "one_event", events=1)), "train.epochs": 25}
    job = make_job("framewise-auto", tmp_path / "runs", settings)
    found = evaluation.predict(load(train(job)[1]), Shards.open(job.shards).records("val"))
    assert [len(events) for events in found.values()] == [1] * 20


def test_evaluate_takes_decoding_settings(trained_mccl, tmp_path, capsys):
    def evaluated(*settings):
        small = "dataset.generator.val_videos=9", "dataset.generator.train_videos=2"
        options = "--metrics", "f1", "--output", tmp_path
        return densecue_json(capsys, "evaluate", trained_mccl[1], *small, *settings, *options)

    # A model that is sure offers no second span, so the usual spans are let in, with any caption.
    spare = "decoding.span_prior=0.3", "decoding.drop_repeats=false"
    plain = evaluated()
    more = evaluated("decoding.method=consensus", "decoding.count_scale=2", *spare)
    assert more["decoding"]["decoding"]["count_scale"] == 2
    assert more["repetition"]["events_per_video"] > plain["repetition"]["events_per_video"]
    assert more["predictions"] != plain["predictions"]


def test_caption_gives_confidences_and_drops_the_unsure(trained_mccl, shared_output, capsys):
    job = make_job("mccl-demo", shared_output, SMALL_DEMO)
    features = f"{job.recipe.dataset.root}/features/synthetic-val-0001.npy"

    def confidences(*settings):
        command = "caption", features, "--model", trained_mccl[1], "--output", shared_output
        (events,) = densecue_json(capsys, *command, *settings)["results"].values()
        return [event["confidence"] for event in events]

    every = confidences("--set", "model.min_events=5")
    limit = sorted(every)[2] - 1e-6
    sure = confidences("--set", "model.min_events=5", "--set", f"decoding.min_confidence={limit:f}")
    assert (len(every), sorted(sure)) == (5, sorted(every)[2:])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.width": 128}, "model.width is fixed by the model"),
        ({"decoding.fit": True}, "decoding.fit is fixed"),
        ({"decoding.sample": 2}, "Did you mean decoding.samples"),
        ({"decoding.span_prior": 0.5}, "no effect without decoding.method=consensus"),
    ],
)
def test_wrong_decoding_settings_are_named(trained_mccl, settings, message):
    with pytest.raises(InputError, match=message):
        load(trained_mccl[1], settings=settings)


def test_a_model_without_a_prior_takes_consensus_but_cannot_lean(trained_mccl, tmp_path):
    folder = shutil.copytree(trained_mccl[1], tmp_path / "old")
    index = json.loads((folder / "bundle.json").read_text())
    del index["training"]["prior"], index["recipe"]["decoding"]
    (folder / "bundle.json").write_text(json.dumps(index))
    assert Bundle.open(folder).with_decoding(CONSENSUS).recipe.decoding.min_events == 2
    with pytest.raises(InputError, match="usual events"):
        load(folder, settings=CONSENSUS | {"decoding.span_prior": 0.5})


def test_decoding_is_never_fitted_on_the_reporting_split(tmp_path, capsys):
    assert main(["train", "mccl-demo", "decoding.fit=true", "--output", str(tmp_path)]) == 2
    assert "needs held-out videos" in capsys.readouterr().err
    for name in ("mccl-youcook2", "sali4vid-youcook2"):
        decoding = load_recipe(name).decoding
        assert (decoding.method, decoding.fit) == ("native", False)
