"""Which commands continue a job, and which are refused."""

import json
from dataclasses import replace

import pytest

from densecue import InputError
from densecue.data.prepare import locate, prepare_shards
from densecue.runs.identity import default_name
from densecue.runs.state import TOP, Entry, JobState
from densecue.search.plan import plan_search, search_identity
from tests.local import SMALL_DEMO
from tests.search.made_up import report


@pytest.fixture
def identity(shared_output):
    def of(changes=None):
        plan = plan_search("sali4vid-demo", SMALL_DEMO | (changes or {}))
        card = locate(plan.recipe.dataset, shared_output)
        plan = replace(plan, recipe=plan.recipe.model_copy(update={"dataset": card}))
        return search_identity(plan, prepare_shards(card, shared_output))

    return of


def start(folder, identity, epochs=1):
    with JobState.open(folder, identity) as state:
        reports = [report(1, 0.0)] * epochs
        state.begin(Entry(key=TOP, name="job", kind="run", settings={}, reports=reports))
        return state.stored.id


def test_the_budget_and_the_cluster_may_change(identity, tmp_path):
    changes = {"search.trials": 9, "search.hours": 1.5, "search.reruns.seeds": 5}
    changed = identity(changes | {"search.max_concurrent": 1, "resources.workers": 2})
    assert default_name("space", changed) == default_name("space", identity())
    assert start(tmp_path / "job", identity()) == start(tmp_path / "job", changed)


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"train.epochs": 4}, "train.epochs was 3, and is now 4"),
        ({"init_settings.train.lr": 0.5}, "stage 1's train.lr was 0.004, and is now 0.5"),
        ({"dataset.generator.seed": 1}, "the data's fingerprint was "),
        ({"validation.tuning_share": 0}, "validation.tuning_share was 0.15, and is now unset"),
        ({"search.seed": 3}, "search.seed was unset, and is now 3"),
        ({"search.parameters.train.lr": None}, "search.parameters.train.lr.low was 3e-07"),
    ],
)
def test_other_settings_or_data_are_refused_with_the_difference(
    identity, tmp_path, changes, difference
):
    first = start(tmp_path / "job", identity())
    with pytest.raises(InputError, match="was started otherwise") as error:
        start(tmp_path / "job", identity(changes))
    assert difference in str(error.value)
    assert default_name("space", identity(changes)) != default_name("space", identity())
    assert start(tmp_path / "job", identity()) == first


def test_a_job_without_an_epoch_gives_up_its_name_and_its_checkpoint(tmp_path):
    first = start(tmp_path / "job", {"train.lr": 1e30}, epochs=0)
    (tmp_path / "job/checkpoint.pt").touch()
    assert start(tmp_path / "job", {"train.lr": 1e-3}) != first
    assert not (tmp_path / "job/checkpoint.pt").exists()


def test_a_folder_of_other_files_and_a_newer_state_are_left_alone(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/notes.txt").touch()
    with pytest.raises(InputError, match="holds other files"):
        start(tmp_path / "job", {})
    (tmp_path / "job/state.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade densecue"):
        start(tmp_path / "job", {})
