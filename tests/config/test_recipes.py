import re
from pathlib import Path

import pytest

from densecue import InputError
from densecue.config.card import load_card
from densecue.config.catalog import parse_overrides
from densecue.config.objective import objective_value
from densecue.config.recipe import recipe_values
from densecue.families import load_recipe, parse_recipe, stages
from tests.local import SMALL_DEMO, profiler

ROOT = Path(__file__).parents[2]


def names(folder):
    return sorted(path.stem for path in (ROOT / folder).glob("*.yaml"))


@pytest.mark.parametrize("name", names("trainers"))
def test_every_recipe_survives_a_round_trip_through_json(name, shared_output):
    demo = load_recipe("mccl-demo", SMALL_DEMO).dataset
    for recipe in stages(load_recipe(name, profile_of=lambda _: profiler(shared_output)(demo))):
        assert parse_recipe(recipe.to_json(), name) == recipe
        # The baselines are the methods without their parts, and an auto recipe takes any card.
        expected = re.sub(
            "auto|large|localiser|untrained|vision", "own", name.replace("pdvc", "mccl")
        )
        expected = expected.replace("vid2seq", "sali4vid")
        assert expected.startswith(recipe.model_name)


@pytest.mark.parametrize("name", ["activitynet", "captaincook", "charades", "vitt", "youcook2"])
def test_real_cards_say_where_to_get_the_files(name):
    card = load_card(name)
    assert "https://" in card.source
    assert not card.synthetic


@pytest.mark.parametrize(
    ("name", "expected"),
    [("mccl-activitynet", (100, 10, 500, 10, 4)), ("mccl-youcook2", (200, 100, 600, 20, 2))],
)
def test_mccl_recipes_carry_the_papers_settings(name, expected):
    recipe = load_recipe(name)
    prepare, model, loss = recipe.prepare, recipe.model, recipe.loss
    sizes = prepare.frames, model.queries, prepare.concepts.count, model.max_events
    assert (*sizes, prepare.min_word_count) == expected
    assert (prepare.retrieval.chunks, prepare.retrieval.k) == (20, 10)
    assert (loss.triplet_samples, loss.triplet_margin, loss.matching) == (10, 0.5, "cyclic")
    weights = ("giou", "caption", "semantic", "triplet", "mil", "location_giou")
    assert [getattr(loss, f"{term}_weight") for term in weights] == [4, 1, 0.5, 1, 1, 4]


def test_later_sources_win(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("extends: mccl-demo\ntrain: {epochs: 3, seed: 4}\ntrain.lr: 5e-4\n")
    recipe = load_recipe(str(path), {"train.seed": 5, "train.epochs": 6}, {"train.epochs": 7})
    train = recipe.train
    assert (train.epochs, train.seed, train.lr, train.batch_size) == (7, 5, 5e-4, 16)
    assert train.accumulation == 1


def test_the_working_directory_is_searched_first(tmp_path, monkeypatch):
    (tmp_path / "trainers").mkdir()
    (tmp_path / "trainers/mccl-demo.yaml").write_text("extends: mccl-demo\ntrain.epochs: 77\n")
    monkeypatch.chdir(tmp_path)
    recipe = load_recipe("mccl-demo")
    assert (recipe.train.epochs, recipe.model.width) == (77, 64)


def test_another_card_replaces_the_first_whole():
    recipe = load_recipe("mccl-demo", {"dataset": "charades", "dataset.root": "/data/c"})
    card = recipe.dataset
    assert (card.name, card.root, card.generator, card.speech) == (
        "charades",
        "/data/c",
        None,
        None,
    )


def test_dataset_settings_may_come_before_the_card():
    recipe = load_recipe("mccl-demo", {"dataset.root": "/data/c", "dataset": "charades"})
    assert recipe.dataset.root == "/data/c"


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("a=1e-4", 1e-4),
        ("a=3", 3),
        ("a=010", 10),
        ("a=0x_", "0x_"),
        ("a=false", False),
        ("a=null", None),
        ("a=[cider, f1]", ["cider", "f1"]),
        ("a=2026-01-02", "2026-01-02"),
        ("a=/my data/#1: x=y", "/my data/#1: x=y"),
        ("a=val.json#validation", "val.json#validation"),
        ("a=cider+0.5*f1", "cider+0.5*f1"),
    ],
)
def test_values_on_the_command_line(argument, value):
    assert parse_overrides([argument]) == {"a": value}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.epoch": 3}, "unknown setting train.epoch. Did you mean train.epochs?"),
        ({"lr": 0.1}, "unknown setting lr. Did you mean train.lr?"),
        ({"trian.seed": 1}, "unknown setting trian.seed"),
        ({"train.epochs": 0}, "train.epochs=0: should be greater than or equal to 1"),
        ({"train.epochs": True}, "train.epochs=True"),
        ({"train.epochs": 2.5}, "train.epochs=2.5"),
        ({"train.lr": float("nan")}, "train.lr=nan: should be a finite number"),
        ({"train": 3}, "train is a group of settings"),
        ({"loss.matching": "cyclik"}, "'cyclic', 'location' or 'semantic'"),
        ({"model.heads": 5}, "width=64 must be a multiple of heads=5"),
        ({"prepare.frames": 4}, "retrieval.chunks=8 cannot exceed frames=4"),
        ({"validation.objective": "cidre"}, "Did you mean cider?"),
        ({"validation.split": "test"}, "has no split test"),
        ({"resources.workers": 32}, "cannot be split among resources.workers=32"),
        ({"resources.workers": 2, "resources.gpus_per_worker": 0.5}, "needs workers=1"),
        ({"resources.autoscaled_workers": 4}, "needs cpus_per_worker and gpus_per_worker"),
        ({"dataset.root": "/data/mine"}, "is generated, so root=/data/mine would be ignored"),
        ({"family": "mcl"}, "Did you mean mccl?"),
        ({"dataset": "charade"}, "Did you mean charades?"),
        ({"init_from": "no/such/folder"}, "no such bundle folder"),
        ({"dataset.synthetic": False}, "generated data must have synthetic: true"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(InputError) as error:
        load_recipe("mccl-demo", settings)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("family: mccl\nfamily: mccl\n", "appears twice"),
        ("family: [mccl\n", "not valid YAML"),
        ("train.lr: 0.5\ntrain: {lr: 0.1}\n", "train.lr appears twice"),
        ("a: !!float abc\n", "not valid YAML"),
        ("train: &a {x: *a}\n", "not valid YAML"),
        ("- a\n", "must hold"),
        ("extends: mine.yaml\n", "extends itself"),
        ("a: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("family: mccl\n", "dataset is required"),
    ],
)
def test_wrong_files_are_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(str(tmp_path / "mine.yaml"))


def test_a_tilde_that_names_no_user_is_part_of_the_path():
    assert load_card("charades", {"root": "~data/x"}).root == str(Path.cwd() / "~data/x")


def test_an_objective_has_one_spelling_and_is_a_weighted_sum():
    spellings = ("0.5*F1 + cider", "1.0*cider+.5*f1")
    recipes = [load_recipe("mccl-demo", {"validation.objective": text}) for text in spellings]
    assert {recipe.validation.objective for recipe in recipes} == {"cider+0.5*f1"}
    assert objective_value("cider+0.5*f1", {"cider": 20, "f1": 30, "bleu4": 1}) == 35


def test_validation_computes_what_the_objective_needs():
    settings = {"validation.metrics": ["f1"], "validation.objective": "bleu2"}
    assert load_recipe("mccl-demo", settings).validation.computed == ["bleu2", "f1"]


def test_an_earlier_stage_follows_the_data_but_not_the_schedule():
    settings = {"dataset.generator.seed": 3, "train.epochs": 77, "init_settings.train.seed": 9}
    first, second = stages(load_recipe("sali4vid-demo", settings))
    assert first.dataset == second.dataset
    assert (first.train.seed, second.train.seed) == (9, 0)
    assert first.train.epochs == load_recipe("sali4vid-demo-stage1").train.epochs


@pytest.mark.parametrize("name", names("trainers"))
def test_no_shipped_recipe_asks_for_a_precision_that_a_processor_may_lack(name):
    assert recipe_values(name)["train"].get("precision", "auto") in ("auto", "fp32")
