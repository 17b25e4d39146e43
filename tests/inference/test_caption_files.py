"""Where `caption` writes: each id gets a file, and a bad place is found before the work."""

from pathlib import Path

import numpy as np
import pytest

from densecue.cli import main
from densecue.formats.predictions import read_predictions
from densecue.formats.writers import file_name
from densecue.inference.corpus import FileCaptioner
from tests.local import densecue_json

CASES = Path(__file__).parents[1] / "cases"


@pytest.mark.parametrize("name", ["collide.npz", "longid.npz"])
def test_each_id_gets_a_file_of_its_own(name, trained_mccl, tmp_path, capsys):
    densecue_json(capsys, "caption", CASES / name, "--model", trained_mccl[1], "--to", tmp_path)
    written = [id_ for file in tmp_path.iterdir() for id_ in read_predictions(file)]
    assert sorted(written) == sorted(np.load(CASES / name))


def test_names_differ_where_ids_do_and_ordinary_ones_are_kept():
    ids = ["a/b", "a%2Fb", "a%252Fb", "a%/b", "a\\b", "a%5Cb", "é" * 200 + "1", "é" * 200 + "2"]
    assert len({file_name(id_, "json") for id_ in ids}) == len(ids)
    for id_ in ("100% fun", "my%20clip", "x" * 232):
        assert file_name(id_, "srt") == f"{id_}.srt"


@pytest.mark.parametrize(
    "target", ["file/captions", "file/all.json", "taken", "x" * 245 + ".json", "x" * 300]
)
def test_an_unwritable_target_is_found_before_the_work(
    target, trained_mccl, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(FileCaptioner, "__call__", lambda *_: pytest.fail("the work began"))
    (tmp_path / "file").touch()
    (tmp_path / "taken" / "z.json").mkdir(parents=True)
    arguments = [CASES / "longid.npz", "--model", trained_mccl[1], "--to", tmp_path / target]
    assert main(["caption", *map(str, arguments)]) == 2
    assert f"cannot write the captions to {tmp_path / target}" in capsys.readouterr().err
