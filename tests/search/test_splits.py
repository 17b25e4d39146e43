"""The tuning split, the blind guess and the winner's recipe keep the reporting split out."""

import shutil

import numpy as np
import pytest

from densecue import InputError
from densecue.data.prepare import locate, prepare_shards
from densecue.data.tuning import hold_out
from densecue.families import load_recipe, stages
from densecue.families.corpus import TrainingCorpus
from densecue.inference.bundle import Bundle
from densecue.retrieval import StoreSettings
from densecue.runs.baseline import baselines, best_spans
from densecue.schema import Event
from densecue.search.documents import write_winner
from densecue.search.plan import plan_search
from tests.local import SMALL_DEMO, make_job, train


def ids(shards, split):
    return [video.id for video, _ in shards.records(split)]


def test_a_search_holds_videos_out_of_training_and_the_caption_store(shared_output):
    recipe = plan_search("mccl-demo", SMALL_DEMO).recipe
    assert recipe.validation.selection_split == "tuning"
    card = locate(recipe.dataset, shared_output)
    whole = prepare_shards(card, shared_output)
    parts = hold_out(whole, recipe.validation.tuning_share)
    training, tuning = ids(parts, "train"), ids(parts, "tuning")
    assert (len(training), len(tuning)) == (18, 3)
    assert sorted(training + tuning) == sorted(ids(whole, "train"))
    assert ids(parts, "val") == ids(whole, "val")
    assert parts.references("tuning") == [{i: whole.references("train")[0][i] for i in tuning}]

    corpus = TrainingCorpus(card, parts, shared_output / "cache")
    captions = [event.sentence for _, events in parts.records("train") for event in events]
    # Even when the store is made from a file that has their captions.
    for settings in (StoreSettings(), StoreSettings(captions=str(card.path("train.json")))):
        assert sorted(corpus.store(settings).captions) == sorted(captions)


def test_tuning_on_val_stays_possible():
    recipe = plan_search("sali4vid-demo", {"validation.tuning_share": 0}).recipe
    assert [stage.validation.selection_split for stage in stages(recipe)] == ["val", "val"]
    assert all(stage.keeps_best_epoch for stage in stages(recipe))
    recipe = plan_search("sali4vid-demo", {}).recipe
    assert [stage.validation.selection_split for stage in stages(recipe)] == ["tuning"] * 2


@pytest.mark.parametrize("name", ["mccl-youcook2", "sali4vid-youcook2", "framewise-demo"])
def test_train_selects_on_the_reporting_split_only_when_it_is_told_to(name):
    assert not any(stage.keeps_best_epoch for stage in stages(load_recipe(name)))
    chosen = load_recipe(name, {"validation.select_on_report": True})
    assert all(stage.keeps_best_epoch for stage in stages(chosen))


def test_stopping_early_holds_videos_out():
    assert load_recipe("mccl-demo", {"train.patience": 2}).validation.selection_split == "tuning"
    with pytest.raises(InputError, match=r"validation\.select_on_report=true"):
        load_recipe("mccl-demo", {"train.patience": 2, "validation.tuning_share": 0})


def test_the_winner_of_a_search_on_the_reporting_split_says_so(tmp_path):
    plan = plan_search("mccl-demo", {"validation.tuning_share": 0})
    _, written = write_winner(plan.recipe, [3], tmp_path / "search")
    assert load_recipe(written["recipe"]).validation.select_on_report


def test_the_blind_spans_are_those_that_the_events_share():
    events = [(0.1, 0.3), (0.5, 0.95)]
    labels = {
        str(d): (d, [Event(start * d, end * d, "text") for start, end in events]) for d in (20, 90)
    }
    assert np.allclose(best_spans(labels), events)


@pytest.mark.slow
def test_the_blind_guess_depends_on_no_feature_and_no_validation_label(real_data, tmp_path):
    root = tmp_path / "other"
    (root / "features").mkdir(parents=True)
    for file in (real_data / "charades/features").iterdir():
        np.save(root / "features" / file.name, np.roll(np.load(file), 1, axis=1))
    shutil.copy(real_data / "charades/train.json", root)
    text = (real_data / "charades/val.json").read_text()
    (root / "val.json").write_text(text.replace("door", "window"))

    def guess(folder):
        settings = {"dataset.root": str(folder), "validation.metrics": ["cider", "f1"]}
        recipe = load_recipe("mccl-charades", settings)
        return baselines(prepare_shards(recipe.dataset, tmp_path), recipe)

    ours, other = guess(real_data / "charades"), guess(root)
    assert (other["caption"], other["spans"]) == (ours["caption"], ours["spans"])
    assert other["scores"] != ours["scores"]
    # A trained PDVC's scores on this split.
    assert ours["scores"]["val"]["cider"] > 22.4
    assert ours["scores"]["val"]["f1"] > 30.9


def test_the_winners_recipe_has_its_settings_all_the_data_and_fixed_epochs(tmp_path):
    plan = plan_search("sali4vid-demo", {"init_settings.train.lr": 1e-5})
    won = stages(plan.trial_recipe({"prepare.retrieval.k": 5, "train.lr": 1e-6}))
    _, written = write_winner(won[-1], [11, 2], tmp_path / "my search")
    assert written["command"] == f"densecue train '{written['recipe']}' --output {tmp_path}"
    moved = shutil.move(tmp_path / "my search/winner", tmp_path / "moved")
    again = stages(load_recipe(f"{moved}/winner.yaml"))
    assert [(s.train.stop_after, s.validation.tuning_share) for s in again] == [(11, 0), (2, 0)]
    for ours, theirs in zip(again, won, strict=True):
        assert (ours.prepare, ours.model, ours.loss) == (theirs.prepare, theirs.model, theirs.loss)
        assert ours.train.model_copy(update={"stop_after": None}) == theirs.train


@pytest.mark.slow
def test_a_fixed_epoch_follows_the_whole_schedule_and_is_kept(shared_output):
    settings = {**SMALL_DEMO, "train.epochs": 6, "train.batch_size": 5, "train.lr": 0.03}
    settings["validation.select_on_report"] = True
    whole, _ = train(make_job("mccl-demo", shared_output, settings, "all-six"))
    job = make_job("mccl-demo", shared_output, settings | {"train.stop_after": 4}, "fixed")
    reports, bundle = train(job)
    assert [r.losses for r in reports] == [r.losses for r in whole[:4]]
    assert Bundle.open(bundle).training["epoch"] == 4
