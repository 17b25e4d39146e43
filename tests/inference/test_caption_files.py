"""Where `caption` writes: each id gets a file, and a bad place is found before the work.

Nothing that a user wrote or corrected is replaced.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from densecue.cli import main
from densecue.data.video_files import with_subtitles
from densecue.formats.predictions import file_name, read_predictions
from densecue.inference.library import FileCaptioner
from densecue.jobs.caption_job import _without_copied_captions
from tests.local import densecue_json

CASES = Path(__file__).parents[1] / "cases"


@pytest.mark.parametrize("name", ["collide.npz", "longid.npz"])
def test_each_id_gets_a_file_of_its_own(name, trained_mccl, tmp_path, capsys):
    densecue_json(capsys, "caption", CASES / name, "--model", trained_mccl[1], "--to", tmp_path)
    written = [id_ for file in tmp_path.glob("*.json") for id_ in read_predictions(file)]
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


@pytest.fixture
def caption(trained_mccl, tmp_path, monkeypatch, capsys):
    """Captions the videos `a`, `b` and `c`. Returns the exit code and the messages."""
    monkeypatch.chdir(tmp_path)
    Path("features").mkdir()
    for name, array in zip("abc", np.random.default_rng(0).normal(size=(3, 20, 64)), strict=True):
        np.save(f"features/{name}.npy", array)

    def run(*flags):
        code = main(["caption", "features", "--model", str(trained_mccl[1]), *flags])
        return code, capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ([], "runs/captions/b.json"),
        (["--format", "vtt"], "runs/captions/b.vtt"),
        (["--format", "srt", "--to", "features"], "features/b.srt"),
        (["--to", "all.json"], "all.json"),
        (["--to", "all.csv"], "all.csv"),
    ],
)
def test_a_corrected_file_is_kept_and_an_untouched_one_replaced(caption, flags, name):
    file = Path(name)
    assert caption(*flags)[0] == 0
    first = file.read_bytes()
    np.save("features/b.npy", np.load("features/a.npy")[:9])
    assert caption(*flags)[0] == 0
    assert file.read_bytes() != first
    file.write_bytes(corrected := first.replace(b"e", b"E"))
    code, error = caption(*flags)
    assert (code, file.read_bytes()) == (2, corrected)
    assert f"{file.name} was corrected" in error
    assert caption(*flags, "--allow", "overwrite")[0] == 0
    assert file.read_bytes() != corrected


def before_video(monkeypatch, video_id, action):
    work = FileCaptioner.__call__

    def call(self, item):
        if item.id == video_id:
            action()
        return work(self, item)

    monkeypatch.setattr(FileCaptioner, "__call__", call)


def test_a_file_that_is_corrected_during_the_work_is_kept(caption, monkeypatch):
    before_video(monkeypatch, "c", lambda: Path("all.json").write_text("mine"))
    assert caption("--to", "all.json")[0] == 0
    assert Path("all.json").read_text() == "mine"
    assert list(read_predictions(Path("all-2.json"))) == ["a", "b", "c"]


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_a_part_does_not_replace_the_whole(caption, monkeypatch, is_interrupted):
    def interrupt():
        raise KeyboardInterrupt

    caption("--to", "all.json")
    whole = Path("all.json").read_bytes()
    if is_interrupted:
        before_video(monkeypatch, "c", interrupt)
    else:
        np.save("features/c.npy", np.ones((5, 63)))
    code, error = caption("--to", "all.json")
    assert code == (130 if is_interrupted else 2)
    assert Path("all.json").read_bytes() == whole
    assert "all.partial.json" in error
    assert list(read_predictions(Path("all.partial.json"))) == ["a", "b"]


def test_captions_beside_a_video_are_not_its_speech(caption):
    video, file = Path("features/a.mp4"), Path("features/a.srt")
    caption("--format", "srt", "--to", "features")
    assert with_subtitles([video])[0].subtitles == ()
    cues = [cue.splitlines() for cue in file.read_text().strip().split("\n\n")]
    file.write_text("".join(f"{n}\n{times}\nCorrected.\n\n" for n, times, _ in cues))
    assert with_subtitles([video])[0].subtitles == ()
    file.write_text("1\n00:00:01,234 --> 00:00:02,345\nHello there\n")
    assert with_subtitles([video])[0].subtitles == (file,)

    caption("--format", "vtt")
    Path("films").mkdir()
    shutil.copy("runs/captions/a.vtt", "films/a.en.vtt")
    copied = with_subtitles([Path("films/a.mp4")])
    assert copied[0].subtitles
    assert _without_copied_captions(copied, Path("runs/captions"))[0].subtitles == ()
