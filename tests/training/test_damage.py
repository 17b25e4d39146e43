"""Every kind of cache, cut short, changed or missing, is built again or stops the job."""

import shutil
from pathlib import Path

import pytest

from densecue import storage
from densecue.data.prepare import prepare_shards
from densecue.data.shards import Shards
from densecue.errors import HaltError
from densecue.families import load_recipe
from densecue.files import fingerprint_path
from densecue.training.examples import Examples, blame_damage
from densecue.training.job import bundle_damage, finished_stage, record_stage
from tests.local import densecue_json, make_job

STORED = Path(__file__).parents[1] / "stored/sample-1"
DATA = {"dataset.generator.train_videos": 14, "dataset.generator.val_videos": 2}
FILES = [
    "cache/generated/*/words.json",
    "cache/generated/*/features/*train-0001.npy",
    "shards/*[0-9a-f][0-9a-f][0-9a-f]/train-00000.parquet",
    "shards/*[0-9a-f][0-9a-f][0-9a-f]/manifest.json",
    "shards/*-tuning-*/tuning-00000.parquet",
    "shards/*-tuning-*/val-references-0.json",
    "cache/text/*/text_space.safetensors",
    "cache/stores/*/store.safetensors",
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


@pytest.mark.parametrize("pattern", [FILES[2], FILES[6], *FILES[8:10], FILES[11]])
def test_a_cache_without_checksums_is_not_trusted(output, prepare, pattern):
    def damage(file):
        (file.parent / storage.CHECKSUMS).unlink()
        change_a_bit(file)

    assert rebuilt_after(damage, pattern, output, prepare)


def test_a_process_reads_each_cached_file_through_once(output, prepare, monkeypatch):
    read = []

    def noting(file):
        read.append(file)
        return fingerprint_path(file)

    monkeypatch.setattr(storage, "fingerprint_path", noting)
    for _ in range(3):
        prepare()
    assert {file.parent.parent.name for file in read} >= {"shards", "examples", "arrays", "assets"}
    assert len(read) == len(set(read))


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
    inputs = job.shards, job.examples
    blame_damage(*inputs)
    for file in output.glob("cache/arrays/*/arrays.parquet"):
        cut_short(file)
    with pytest.raises(HaltError, match="Repeat the command to have it rebuilt"):
        list(Examples(job.examples).read([0]))
    with pytest.raises(HaltError, match=r"arrays\.parquet has changed"):
        blame_damage(*inputs)
    cut_short(job.shards / "val-00000.parquet")
    with pytest.raises(HaltError, match="is damaged"):
        list(Shards.open(job.shards).records("val"))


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


@pytest.mark.parametrize("name", ["bundle.json", "model.safetensors", "assets/tokenizer.json"])
def test_a_model_without_checksums_is_sound_while_it_reads(stage, name):
    assert bundle_damage(stage) is None
    cut_short(stage / name)
    assert bundle_damage(stage) == f"{name} cannot be read"
