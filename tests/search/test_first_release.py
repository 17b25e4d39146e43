"""Jobs that were begun from the MCCL recipes and spaces as they were first shipped."""

import json

import pytest

from densecue.config.settings import flatten
from densecue.data.prepare import prepare_shards
from densecue.families import load_recipe
from densecue.runs.identity import run_identity
from densecue.search.first_release import as_begun
from densecue.search.plan import plan_search
from densecue.search.space_identity import search_identity
from tests.local import SMALL_DEMO

DEMO = {"dataset": "demo", **SMALL_DEMO}
PRINTED = {"loss.location_giou_weight": 0}
LATER = (
    "loss.location_giou_weight",
    "loss.counter",
    "loss.overlap_weight",
    "model.caption_queries",
)
UNSEARCHED = {f"search.parameters.{name}": None for name in LATER}


@pytest.fixture(scope="module")
def shards(shared_output):
    return prepare_shards(load_recipe("mccl-demo", DEMO).dataset, shared_output)


def store(output, identity, status="interrupted", **more):
    (output / "old").mkdir()
    state = {"format_version": 1, "identity": identity, "entries": {"": {"status": status}}}
    (output / "old/state.json").write_text(json.dumps(state | more))
    (output / "mlflow.db").touch()


@pytest.mark.parametrize("name", [None, "old"])
@pytest.mark.parametrize(("space", "then"), [("mccl-youcook2", PRINTED), ("mccl-charades", {})])
def test_a_search_goes_on_as_it_began(shards, tmp_path, caplog, name, space, then):
    old = plan_search(space, DEMO | UNSEARCHED | then)
    store(tmp_path, search_identity(old, shards))
    found = as_begun(plan_search(space, DEMO), tmp_path, name, lambda p: search_identity(p, shards))
    assert (found.recipe, found.first) == (old.recipe, old.first)
    assert flatten(found.space.to_json()) == flatten(old.space.to_json())
    assert "an earlier densecue began" in caplog.text


@pytest.mark.parametrize(
    ("stored", "weight"),
    [({}, 0), ({"status": "finished"}, 4), ({"begun_by": "0.1.0"}, 4)],
    ids=["unfinished", "finished", "begun by this release"],
)
def test_only_an_unfinished_old_run_holds_a_command_back(shards, tmp_path, stored, weight):
    store(tmp_path, run_identity(load_recipe("mccl-youcook2", DEMO, PRINTED), shards), **stored)
    found = as_begun(
        load_recipe("mccl-youcook2", DEMO), tmp_path, None, lambda r: run_identity(r, shards)
    )
    assert found.loss.location_giou_weight == weight
