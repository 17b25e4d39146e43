"""A job that another release began goes on from the settings that it stored, or says why not."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from densecue import InputError
from densecue.config.settings import merge
from densecue.data.prepare import locate, prepare_shards
from densecue.families import load_recipe
from densecue.files import fingerprint_path
from densecue.runs.identity import Request, default_name, given_settings, run_identity
from densecue.runs.state import TOP, JobState, job_folder
from densecue.search.plan import as_begun, plan_search, search_identity
from densecue.search.trial_queue import TrialQueue
from tests.local import SMALL_DEMO, densecue_json, profiler
from tests.search.made_up import advance
from tests.stored.old_job import store_old_job
from tests.stored.write_sample import SEARCH, settings_of

MORE = SEARCH | {"search.trials": 3}


@pytest.fixture
def tune(shared_output, tmp_path):
    """Open the search that a command starts or continues, as `densecue tune` does."""

    @contextmanager
    def opened(space, settings, name=None):
        plan = plan_search(space, settings, profiler(shared_output))
        card = locate(plan.recipe.dataset, shared_output)
        plan = replace(plan, recipe=plan.recipe.model_copy(update={"dataset": card}))
        identity = search_identity(plan, prepare_shards(card, shared_output))
        request = Request(name, plan.name, identity, given_settings("tune_spaces", space, settings))
        with JobState.open(job_folder(tmp_path, request), identity, request.given) as state:
            plan = as_begun(plan, state)
            yield SimpleNamespace(state=state, plan=plan, queue=TrialQueue(plan, state))

    return opened


def next_recipe(search):
    entry = search.queue.start_next()
    assert entry.key == "trial-002"
    return entry.recipe


def with_other_files(state):
    """As if the shipped recipe had had another weight decay, and its space one parameter less."""
    state["identity"] = {k: v for k, v in state["identity"].items() if "s.train.lr" not in k}
    state["identity"]["train.weight_decay"] = 0.25
    for entry in state["entries"].values():
        entry["settings"]["train"]["weight_decay"] = 0.25
        entry["sample"].pop("train.lr", None)


@pytest.mark.parametrize("family", ["framewise", "mccl", "sali4vid"])
def test_its_command_continues_a_search_with_the_defaults_that_it_had(tune, tmp_path, family):
    folder = store_old_job(tmp_path, f"sample-2/{family}")
    # The second start finds the state as the first one saved it.
    for _ in range(2):
        with tune(f"{family}-demo", settings_of(family) | MORE) as search:
            assert search.state.folder == folder
            first, second = search.state.trials[:2]
            assert search.queue.recipe(second).loss == second.recipe.loss
            assert next_recipe(search).decoding == first.recipe.decoding
    assert first.recipe.decoding != load_recipe(f"{family}-demo", settings_of(family)).decoding


@pytest.mark.parametrize("is_named", [True, False])
def test_a_search_goes_on_though_its_shipped_files_have_changed(tune, tmp_path, caplog, is_named):
    caplog.set_level("INFO", "densecue")
    settings = settings_of("mccl") | MORE

    def edit(state):
        with_other_files(state)
        state["given"] = None if is_named else list(settings)

    folder = store_old_job(tmp_path, edit=edit)
    with tune("mccl-demo", settings, folder.name if is_named else None) as search:
        assert search.state.folder == folder
        assert next_recipe(search).train.weight_decay == 0.25
        assert "train.lr" not in search.state.trials[2].sample
    assert "goes on with the settings that it stored" in caplog.text


def test_a_difference_that_may_have_been_the_users_begins_a_new_job(tune, tmp_path, caplog):
    caplog.set_level("INFO", "densecue")
    folder = store_old_job(tmp_path, edit=with_other_files)
    before = fingerprint_path(folder)
    with tune("mccl-demo", settings_of("mccl") | MORE) as search:
        assert not search.state.trials
    assert f"Its results are kept, and --name {folder.name} continues it" in caplog.text
    assert fingerprint_path(folder) == before


def test_a_search_goes_on_with_the_sizes_that_it_had(tune, tmp_path):
    def resize(state):
        state["identity"]["prepare.max_words"] = 17
        state["entries"][TOP]["settings"]["prepare"]["max_words"] = 17

    store_old_job(tmp_path, edit=resize)
    with tune("mccl-demo", settings_of("mccl") | MORE) as search:
        assert next_recipe(search).prepare.max_words == 17


def test_a_search_goes_on_searching_a_setting_that_today_would_be_held(tune, tmp_path):
    folder = store_old_job(tmp_path)
    rate = json.loads((folder / "state.json").read_text())["identity"]["train.lr"]
    with tune("mccl-demo", settings_of("mccl") | MORE | {"train.lr": rate}) as search:
        assert next_recipe(search).train.lr != rate


@pytest.mark.parametrize(
    ("sample", "changes", "cause"),
    [
        ("sample-2/mccl", {"train.epochs": 3}, "train.epochs was 2, and is now 3"),
        ("sample-2/mccl", {"dataset.generator.seed": 1}, "the data's fingerprint was"),
        ("sample-2/mccl", {"search.parameters.train.lr": None}, "train.lr.low was"),
        ("sample-1/mccl", {}, "the text encoder's fingerprint was"),
    ],
)
def test_another_command_is_refused_and_the_results_stay(tune, tmp_path, sample, changes, cause):
    folder, settings = store_old_job(tmp_path, sample), settings_of("mccl") | MORE | changes
    before = (folder / "state.json").read_bytes()
    refused = pytest.raises(InputError, match="its results are kept")
    with refused as error, tune("mccl-demo", settings, folder.name):
        pass
    assert cause in str(error.value)
    with tune("mccl-demo", settings) as search:
        assert search.state.folder != folder
    assert (folder / "state.json").read_bytes() == before


def test_an_edit_to_the_users_own_space_is_never_passed_over(tune, tmp_path):
    folder = store_old_job(tmp_path, edit=with_other_files)
    own = shutil.copy(Path(__file__).parents[2] / "tune_spaces/mccl-demo.yaml", tmp_path)
    refused = pytest.raises(InputError, match=r"train\.weight_decay was 0\.25")
    with refused, tune(own, settings_of("mccl") | MORE, folder.name):
        pass


def test_a_damaged_or_named_job_beside_it_is_passed_over(tune, tmp_path):
    store_old_job(tmp_path).rename(tmp_path / "mccl-demo-mine")
    (store_old_job(tmp_path, edit=with_other_files) / "state.json").write_text("{")
    with tune("mccl-demo", settings_of("mccl") | MORE) as search:
        assert not search.state.trials


def test_each_space_of_a_search_over_several_goes_on_as_it_began(tune, tmp_path):
    settings = {"dataset": "demo", **SMALL_DEMO, "train.epochs": 1, "search.reruns.seeds": 0}
    then = {"mccl-auto.train.weight_decay": 0.25}
    then["mccl-auto.search.parameters"] = {"train.clip_norm": {"low": 1e-3, "high": 1e3}}
    then["search.spaces"] = ["framewise-auto", "mccl-auto", "sali4vid-auto"]
    with tune("auto", settings | then | {"search.trials": 3}, "job") as search:
        top = search.queue.start_next().model_copy(update={"key": TOP, "kind": "search"})
        top.space = search.plan.space.model_dump(mode="json", exclude_none=True)
        search.state.begin(top)
        search.state.interrupt()
        advance(search, lambda entry: 100 * (entry.recipe.family == "mccl"))
        search.state.stored.begun_by, search.state.stored.given = "0.1.0", None
        search.state.save()
    with tune("auto", settings | {"search.trials": 4}, "job") as search:
        entry = search.queue.start_next()
    assert set(entry.sample) == {"space", "train.clip_norm"}
    assert (entry.recipe.family, entry.recipe.train.weight_decay) == ("mccl", 0.25)
    assert [part.space.refit for part in search.plan.parts.values()] == [None] * 3


def test_a_space_goes_on_in_one_stage_though_its_recipe_now_has_two(tune):
    settings = {"dataset": "demo", **SMALL_DEMO, "train.epochs": 1, "search.reruns.seeds": 0}
    with tune("sali4vid-auto", settings | {"init_from": None, "search.trials": 1}, "job") as search:
        top = search.queue.start_next().model_copy(update={"key": TOP, "kind": "search"})
        top.space = search.plan.space.model_dump(mode="json", exclude_none=True)
        search.state.begin(top)
        search.state.interrupt()
        advance(search, lambda entry: 0)
        search.state.stored.begun_by, search.state.stored.given = "0.1.0", None
        search.state.save()
    with tune("sali4vid-auto", settings, "job") as search:
        assert (len(search.state.trials), search.queue.start_next().recipe.init_from) == (1, None)
    asked = settings | {"init_from": "sali4vid-auto-stage1"}
    with pytest.raises(InputError, match="stage 1's"), tune("sali4vid-auto", asked, "job"):
        pass


def test_a_changed_default_changes_no_jobs_identity(shared_output):
    def stored(weight):
        recipe = load_recipe("mccl-demo", SMALL_DEMO, {"loss.location_giou_weight": weight})
        identity = run_identity(recipe, prepare_shards(recipe.dataset, shared_output))
        return identity.get("loss.location_giou_weight")

    assert load_recipe("mccl-demo").loss.location_giou_weight == 4
    assert (stored(0), stored(4)) == (None, 4)


@pytest.mark.parametrize("status", ["interrupted", "finished"])
def test_an_unfinished_run_still_selects_on_val_and_a_finished_one_is_trained_anew(
    shared_output, tmp_path, status
):
    recipe = load_recipe("mccl-demo", settings_of("mccl"))
    identity = run_identity(recipe, prepare_shards(recipe.dataset, shared_output))

    def as_a_run(state):
        run = merge(state["entries"]["trial-000"], {"settings.validation.tuning_share": 0.0})
        state["entries"] = {TOP: run | {"key": TOP, "kind": "run", "status": status}}
        state["identity"] = identity

    folder = store_old_job(tmp_path, edit=as_a_run)
    assert folder.name == default_name("mccl-demo", identity)
    found = job_folder(tmp_path, Request(None, "mccl-demo", identity, []))
    with JobState.open(found, identity, []) as state:
        goes_on = status == "interrupted"
        assert (found == folder, state.as_begun(recipe).keeps_best_epoch) == (goes_on, goes_on)


@pytest.mark.parametrize("sample", ["sample-1", "sample-2"])
def test_status_shows_every_stored_job(sample, capsys):
    output = Path(__file__).parent / sample
    jobs = densecue_json(capsys, "status", "--output", output)["jobs"]
    assert len(jobs) == len(list(output.glob("*/state.json"))) > 1
    for job in jobs:
        assert (job["status"], [run["epochs"] for run in job["runs"]]) == ("finished", [2, 2])
