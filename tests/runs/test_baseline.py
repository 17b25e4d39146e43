"""The linear probe, and what a summary says of a model that loses to a baseline."""

from types import SimpleNamespace

from densecue.data.prepare import prepare_shards
from densecue.data.profile import training_labels
from densecue.families import load_recipe
from densecue.inference.evaluation import swap_features
from densecue.jobs.texts import reported_scores
from densecue.metrics import Scorer
from densecue.runs.baseline import Probe, baselines
from densecue.runs.state import Entry
from densecue.runs.summary import job_summary
from tests.local import SMALL_DEMO


def test_the_probe_reads_real_features(real_data, shared_output):
    settings = {"dataset": "captaincook", "dataset.root": str(real_data / "captaincook")}
    shards = prepare_shards(load_recipe("mccl-own", settings).dataset, shared_output)
    probe = Probe.fit(shards, training_labels(shards))
    scorer = Scorer(shards.references("val"), "activitynet", ["cider"])
    true, swapped = (
        scorer.score({video.id: probe.find_events(video) for video, _ in records}).values["cider"]
        for records in (shards.records("val"), swap_features(shards.records("val")))
    )
    assert true > 150
    assert swapped < 20


def test_a_summary_says_plainly_which_baseline_the_model_loses_to(shared_output):
    recipe = load_recipe("mccl-demo", SMALL_DEMO)
    shards = prepare_shards(recipe.dataset, shared_output)
    found = baselines(shards, recipe)
    # CIDEr's weights come from each video alone, and most of these videos have one event.
    assert found["probe"]["val"]["cider"] < found["scores"]["val"]["cider"]
    assert found["probe"]["val"]["f1"] > found["scores"]["val"]["f1"]
    scores = {
        name: (found["probe"]["val"][name] + found["scores"]["val"][name]) / 2
        for name in ("cider", "f1")
    }
    entry = Entry(key="", name="run", kind="run", settings=recipe.to_json(), reporting=scores)
    state = SimpleNamespace(folder=shared_output, stored=SimpleNamespace(baseline=found))
    summary = job_summary(state, recipe, shards, entry, None, {})
    assert summary["loses_to"] == {"blind guess": ["cider"], "linear probe": ["f1"]}
    assert reported_scores(summary, "model").endswith("does not beat the linear probe in f1.")


def test_against_a_model_that_is_given_the_segments_the_probe_has_them_too(shared_output):
    recipe = load_recipe("mccl-demo", SMALL_DEMO, {"model.true_segments": True})
    found = baselines(prepare_shards(recipe.dataset, shared_output), recipe)
    assert found["probe"]["val"]["f1"] == 100
