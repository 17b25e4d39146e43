"""Every kind of cache, cut short, changed or missing, is built again or stops the job."""

import json
import shutil
from pathlib import Path

import pytest

from densecue import storage
from densecue.data.prepare import prepare_shards
from densecue.data.shards import Shards, matches_manifest
from densecue.errors import DamageError, DensecueError, HaltError, InputError
from densecue.families import load_recipe
from densecue.files import fingerprint_path
from densecue.training.damage import blame_damage, finished_stage, record_stage
from densecue.training.examples import Examples
from tests.local import densecue_json, make_job

STORED = Path(__file__).parents[1] / "stored/sample-1"
DATA = {"dataset.generator.train_videos": 14, "dataset.generator.val_videos": 2}
CACHES = ["cache/generated", "cache/text", "cache/stores", "shards"]
FILES = [
    "cache/generated/*/words.json",
    "cache/generated/*/features/*train-0001.npy",
    "shards/*[0-9a-f][0-9a-f][0-9a-f]/train-00000.parquet",
    "shards/*[0-9a-f][0-9a-f][0-9a-f]/manifest.json",
    "shards/*-tuning-*/tuning-00000.parquet",
    "shards/*-tuning-*/val-references-0.json",
    "cache/text/*/text_space.safetensors",
    "cache/stores/*/store.safetensors",
    "cache/examples/*/training-*.parquet",
    "cache/examples/*/examples.json",
    "cache/assets/*/store.safetensors",
    "cache/assets/*/.checksums.json",
    "cache/arrays/*/arrays.parquet",
]


def cut_short(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def change_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


DAMAGES = [cut_short, change_a_bit, Path.unlink]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """An output folder with every cache, the call that fills it, and a copy to restore it from."""
    folder = tmp_path_factory.mktemp("damage")
    (folder / "captions.txt").write_text("chop the onion\nwash the apple\nfry the potato\n" * 9)
    settings = DATA | {
        "validation.tuning_share": 0.15,
        "prepare.retrieval.store.captions": str(folder / "captions.txt"),
    }

    def prepare():
        return make_job("mccl-demo", folder / "runs", settings)

    prepare()
    return folder / "runs", prepare, shutil.copytree(folder / "runs", folder / "sound")


@pytest.fixture
def output(prepared):
    folder, _, sound = prepared
    shutil.rmtree(folder)
    return shutil.copytree(sound, folder)


@pytest.fixture
def prepare(prepared):
    return prepared[1]


def without_checksums(folder):
    """As the first release wrote it."""
    for file in list(folder.rglob(storage.CHECKSUMS)):
        file.unlink()


def rebuilt_after(damage, pattern, output, prepare):
    file = min(output.glob(pattern))
    sound = file.read_bytes()
    damage(file)
    if pattern.startswith(("cache/text", "cache/stores")):
        shutil.rmtree(output / "cache/examples")  # Only new examples need these.
    assert Examples(prepare().examples).is_prepared
    return file.read_bytes() == sound


@pytest.mark.parametrize(
    "damage", [change_a_bit, *(pytest.param(d, marks=pytest.mark.slow) for d in DAMAGES[::2])]
)
@pytest.mark.parametrize("pattern", FILES)
def test_a_damaged_file_is_rebuilt_as_it_was(output, prepare, pattern, damage):
    assert rebuilt_after(damage, pattern, output, prepare)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        *((FILES[2], damage) for damage in DAMAGES),
        (FILES[3], cut_short),
        (FILES[5], change_a_bit),
        (FILES[6], cut_short),
        *((FILES[8], damage) for damage in DAMAGES),
        (FILES[10], cut_short),
    ],
)
def test_damage_is_found_without_checksums_too(output, prepare, pattern, damage):
    for cache in (*CACHES[1:], "cache/examples", "cache/assets"):
        without_checksums(output / cache)
    assert rebuilt_after(damage, pattern, output, prepare)


def test_sound_caches_without_checksums_are_kept_and_get_some(output, prepare):
    for cache in CACHES[1:]:
        without_checksums(output / cache)
    files = [file for pattern in FILES[2:] for file in output.glob(pattern)]
    written = [file.stat().st_mtime_ns for file in files]
    job = prepare()
    assert [file.stat().st_mtime_ns for file in files] == written
    assert storage.has_checksums(job.examples)
    assert storage.has_checksums(job.shards)
    assert matches_manifest(STORED / "shards")


def test_examples_in_the_first_releases_layout_are_replaced(output, prepare):
    examples = Examples(prepare().examples)
    index = json.loads((examples.folder / "examples.json").read_text())
    older = {name: index[name] for name in ("files", "training_rows", "counts")}
    (examples.folder / "examples.json").write_text(json.dumps(older))
    (examples.folder / "assets").mkdir()
    storage.write_checksums(examples.folder)
    assert not examples.is_prepared
    assert Examples(prepare().examples).is_prepared
    assert not (examples.folder / "assets").exists()


def test_the_prepare_command_rebuilds_a_damaged_shard_and_says_so(tmp_path, capsys, caplog):
    settings = [f"{name}={value}" for name, value in DATA.items()]
    first = densecue_json(capsys, "prepare", "demo", *settings, "--output", tmp_path)
    shard = Path(first["folder"], "val-00000.parquet")
    sound = fingerprint_path(shard)
    change_a_bit(shard)
    assert densecue_json(capsys, "prepare", "demo", *settings, "--output", tmp_path) == first
    assert fingerprint_path(shard) == sound
    shard.unlink()
    prepare_shards(load_recipe("mccl-demo", DATA).dataset, tmp_path)
    assert "is damaged (val-00000.parquet is missing), and is built again" in caplog.text


def test_damage_in_the_middle_of_a_run_halts_the_job(output, prepare):
    job = prepare()
    failure, inputs = DensecueError("some failure"), (job.shards, Examples(job.examples))
    blame_damage(failure, output, *inputs)
    cut_short(min(job.examples.glob("training-*")))
    with pytest.raises(HaltError, match="Repeat the command to have it rebuilt"):
        list(Examples(job.examples).read([0]))
    with pytest.raises(HaltError, match=r"training-train-00000\.parquet has changed"):
        blame_damage(failure, output, *inputs)
    cut_short(job.shards / "val-00000.parquet")
    with pytest.raises(HaltError, match="is damaged"):
        list(Shards.open(job.shards).records("val"))


def test_a_file_that_an_older_cache_lacks_halts_the_job_once(output, prepare):
    without_checksums(output / "cache/text")
    next(output.glob("cache/text/*/text_space.json")).unlink()
    for cache in ("examples", "stores"):
        shutil.rmtree(output / "cache" / cache)
    with pytest.raises(InputError) as failure:
        prepare()
    with pytest.raises(DamageError, match=r"lacked text_space\.json"):
        blame_damage(failure.value, output, output / "none", Examples(output / "none"))
    assert Examples(prepare().examples).is_prepared


@pytest.fixture
def stage(tmp_path):
    return shutil.copytree(STORED / "sali4vid/trial-000/model-epoch-1", tmp_path / "model-epoch-1")


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", ["model.safetensors", "assets/tokenizer.json", "../finished.json"])
def test_a_damaged_stage_is_not_reused(stage, name, damage):
    record_stage(stage)
    assert finished_stage(stage.parent) == stage
    if damage is change_a_bit and name.endswith("finished.json"):
        record = (stage / name).read_text()
        (stage / name).write_text(record.replace("epoch-1", "epoch-3"))
    else:
        damage(stage / name)
    assert finished_stage(stage.parent) is None


def test_an_older_stage_is_reused_while_it_reads(stage):
    (stage.parent / "finished.json").write_text('{"bundle": "model-epoch-1"}')
    assert finished_stage(stage.parent) == stage
    cut_short(stage / "model.safetensors")
    assert finished_stage(stage.parent) is None
    assert list(stage.parent.iterdir()) == []
