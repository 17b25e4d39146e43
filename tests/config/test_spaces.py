"""Every shipped space is valid, starts at the paper's values, and searches nothing inert."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

from densecue import InputError
from densecue.config.space import load_space
from densecue.families import load_recipe
from densecue.search.plan import plan_search
from densecue.training.loop import Loop
from tests.config.test_recipes import names
from tests.local import CPU, SMALL_DEMO, batch_of, make_job, profiler

PAPER = {
    "prepare.retrieval.k": 10,
    "loss.triplet_samples": 10,
    "loss.giou_weight": 4,
    "loss.caption_weight": 1,
    "loss.semantic_weight": 0.5,
    "loss.triplet_weight": 1,
    "loss.mil_weight": 1,
    "loss.counter": "plain",
    "loss.overlap_weight": 0,
    "model.caption_queries": False,
}


SEARCHES = [name for name in names("tune_spaces") if "-table" not in name]


def demo_profile(_):
    with TemporaryDirectory() as output:
        return profiler(Path(output))(load_recipe("mccl-demo", SMALL_DEMO).dataset)


@pytest.mark.parametrize("name", SEARCHES)
def test_the_first_trial_is_the_recipe_unless_the_space_says_otherwise(name):
    whole = plan_search(name, {}, demo_profile)
    for plan in whole.parts.values() or [whole]:
        stated = {k: p.first for k, p in plan.space.parameters.items() if p.first is not None}
        assert plan.trial_recipe(plan.first) == plan.trial_recipe(stated)
        assert plan.space.trials >= 3


@pytest.mark.parametrize(
    ("name", "concepts"), [("youcook2", 600), ("activitynet", 500), ("charades", 500)]
)
def test_mccl_searches_start_at_the_papers_values(name, concepts):
    first = plan_search(f"mccl-{name}", {}).first
    assert first.pop("train.lr") > 0
    assert first.pop("loss.location_giou_weight") == 4
    assert first == {**PAPER, "prepare.concepts.count": concepts}


def loss_after_a_step(output, settings):
    job = make_job("mccl-demo", output, {**SMALL_DEMO, **settings}, name="unsaved")
    stepper, batch = Loop(job, CPU).stepper, batch_of(job, range(8))
    stepper.backward([batch])
    stepper.update(1.0)
    stepper.take_losses()
    stepper.backward([batch])
    return job.examples, batch, stepper.take_losses()["total"]


SEARCHED = sorted(
    {
        setting
        for name in SEARCHES
        if name.startswith("mccl")
        for setting in load_space(name, {}).space.parameters
    }
)
# The demo has 20 concepts, so the real spaces' counts would all give the same 20.
OTHER_VALUES = {"prepare.concepts.count": 10, "model.feature_dropout": 0.5}
PREPARED = {"prepare.retrieval.k": "retrieved", "prepare.concepts.count": "concepts"}


@pytest.mark.parametrize("setting", SEARCHED)
def test_no_searched_setting_is_inert_with_the_cache_on(shared_output, setting):
    folder, batch, loss = loss_after_a_step(shared_output, {})
    again, _, same_loss = loss_after_a_step(shared_output, {})
    assert (again, same_loss) == (folder, loss)

    searched = plan_search("mccl-youcook2", {}).space.parameters
    changed = {setting: OTHER_VALUES.get(setting) or searched[setting].extremes[-1]}
    other_folder, other_batch, other_loss = loss_after_a_step(shared_output, changed)
    assert not math.isclose(other_loss, loss, rel_tol=1e-5)
    if setting in PREPARED:
        assert not torch.equal(other_batch[PREPARED[setting]], batch[PREPARED[setting]])
    else:
        assert other_folder == folder


def test_settings_go_to_the_space_or_the_recipe():
    overrides = {
        "search.trials": 7,
        "search.pruning.factor": 4,
        "train.epochs": 2,
        "train.lr": 2e-3,
    }
    plan = plan_search("mccl-demo", overrides)
    assert (plan.space.trials, plan.space.pruning.factor, plan.recipe.train.epochs) == (7, 4, 2)
    assert plan.trial_recipe(plan.first).train.lr == 2e-3
    assert plan.trial_recipe({"train.lr": 5e-3}).train.lr == 5e-3


def test_a_setting_that_is_given_holds_in_every_trial_unless_its_values_are_given_too():
    plan = plan_search("mccl-demo", {"train.lr": 0.5})
    assert "train.lr" not in plan.space.parameters
    assert plan.trial_recipe({"loss.mil_weight": 1.0}).train.lr == 0.5
    both = {"train.lr": 0.5, "search.parameters.train.lr": {"choices": [0.1, 0.5]}}
    plan = plan_search("mccl-demo", both)
    assert (plan.first["train.lr"], plan.space.parameters["train.lr"].choices) == (0.5, [0.1, 0.5])
    with pytest.raises(InputError, match="hold all that it searches fixed"):
        plan_search("framewise-demo", {"train.lr": 0.5, "loss.boundary_weight": 1})


def test_settings_that_a_switch_makes_inert_are_not_searched():
    switches = {"prepare.retrieval.enabled": False, "loss.matching": "location"}
    left_out = set(PAPER) - set(plan_search("mccl-charades", switches).space.parameters)
    assert left_out == {"prepare.retrieval.k", "loss.semantic_weight"}
    searched_switch = {"search.parameters.prepare.retrieval.enabled": {"choices": [False, True]}}
    assert "prepare.retrieval.k" in plan_search("mccl-charades", switches | searched_switch).first


def test_a_parameter_can_be_added_or_held_fixed():
    overrides = {
        "search.parameters.train.lr": None,
        "train.lr": 1.0,
        "search.parameters.model.queries": {"low": 4, "high": 8, "integer": True, "first": 5},
    }
    plan = plan_search("mccl-demo", overrides)
    assert "train.lr" not in plan.first
    assert plan.first["model.queries"] == 5


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"search.trails": 3}, "unknown setting search.trails. Did you mean search.trials?"),
        ({"search.trials": 0}, "search.trials=0"),
        ({"search.parameters.loss.gio": {"choices": [1]}}, "unknown setting loss.gio"),
        ({"search.parameters.train.lr": {"low": -1, "high": 1}}, "train.lr=-1.0"),
        ({"search.parameters.train.lr": {"low": 2, "high": 1}}, "low must be below high"),
        ({"search.parameters.train.lr": {"low": 0, "high": 1, "log": True}}, "above 0"),
        ({"search.parameters.model.queries": {"low": 2, "high": 9}}, "valid integer"),
        ({"search.parameters.validation.objective": {"choices": ["f1"]}}, "the same in every"),
        (
            {"train.lr": 0.5, "search.parameters.train.lr": {"low": 0.1, "high": 0.2}},
            "first trial's train.lr=0.5 lies outside",
        ),
    ],
)
def test_wrong_spaces_are_named(overrides, message):
    with pytest.raises(InputError) as error:
        plan_search("mccl-demo", overrides)
    assert message in str(error.value)
