"""`prepare` from videos. The encoder is a small CLIP with random weights, unless it is named."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from densecue import Event, InputError
from densecue.cli import main
from densecue.config.card import load_card
from densecue.data.extracted import Extraction
from densecue.data.prepare import prepare_shards
from densecue.data.shards import Shards
from densecue.data.splits import held_out
from densecue.data.video_files import Written
from densecue.video.extractor import Extractor
from densecue.video.frames import FrameSampler
from tests.local import densecue_json
from tests.video.films import CASES, expected, write_greys, write_table

SRT = "1\n00:00:01,000 --> 00:00:09,000\nHello there\n"
IDS = ["00607", "1E5", "-abc", "d.e"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "my #1 clips"
    (folder / "more").mkdir(parents=True)
    for seconds, id_ in enumerate(IDS, 2):
        write_greys(folder / ("more" if seconds == 5 else "") / f"{id_}.mp4", seconds + 0.2)
    (folder / "1E5.en.srt").write_text(SRT)
    (folder / "._1E5.mp4").write_text("left by macOS")
    annotate(folder, IDS)
    return folder


def annotate(folder, ids):
    write_table(folder / "captions.csv", {id_: [Event(0, 2, f"about {id_}")] for id_ in ids})


@pytest.fixture
def prepare(folder, tiny_clip, capsys):
    def run(*arguments, code=0):
        encoder = f"dataset.features.encoder={tiny_clip[0]}"
        found = main(["prepare", str(folder), encoder, *arguments, "--json"])
        printed = capsys.readouterr()
        assert found == code, printed.err
        return json.loads(printed.out or "null"), printed.err

    return run


def videos_of(result):
    shards = Shards.open(Path(result["folder"]))
    return {video.id: video for split in result["splits"] for video, _ in shards.records(split)}


def test_a_folder_and_one_table_give_a_card_with_a_held_out_part(prepare, tiny_clip, tmp_path):
    result, _ = prepare()
    videos = videos_of(result)
    assert {id_: (v.duration, len(v.features)) for id_, v in videos.items()} == {
        id_: (seconds + 0.2, seconds) for seconds, id_ in enumerate(IDS, 2)
    }
    assert {id_: v.speech for id_, v in videos.items() if v.speech} == {
        "1E5": (Event(1, 3.2, "Hello there"),)
    }
    assert result["splits"]["val"]["videos"] == len(held_out(IDS, 0.15)) > 0
    assert result["features"]["extraction"]["speech"] == ["files", "embedded"]
    card = load_card(result["card"])
    assert (card.name, card.text_encoder.kind) == ("my-1-clips", "open_clip")
    assert f"{card.text_encoder.clip_model}/{card.text_encoder.clip_weights}" == tiny_clip[0]
    shutil.rmtree(card.path(card.videos.path) / "more")
    assert prepare_shards(card, tmp_path / "elsewhere").fingerprint == result["fingerprint"]


def test_the_held_out_part_stays_as_videos_are_added():
    ids = [f"clip{number}" for number in range(1000)]
    held = held_out(ids, 0.15)
    assert 120 < len(held) < 180
    assert held_out(ids[:100][::-1], 0.15) == held & set(ids[:100])
    assert held_out([f"{id_}.mp4" for id_ in ids], 0.15) == {f"{id_}.mp4" for id_ in held}
    assert [len(held_out(["a", "b"], share)) for share in (0.001, 0.999)] == [1, 1]


def test_a_tables_own_splits_are_kept(prepare, folder):
    splits = ["train", "test", "train", "validation"]
    rows = [f"{id_},0,1,text,{split}" for id_, split in zip(IDS, splits, strict=True)]
    (folder / "captions.csv").write_text("\n".join(["video,start,end,caption,split", *rows]))
    found = prepare()[0]["splits"]
    assert {name: part["videos"] for name, part in found.items()} == {
        "train": 2,
        "val": 1,
        "test": 1,
    }


def test_a_test_file_leaves_the_held_out_part_in_place(prepare, folder):
    annotate(folder, IDS[:3])
    write_table(folder.parent / "test.csv", {IDS[3]: [Event(0, 1, "text")]})
    found = prepare("dataset.splits.test=test.csv")[0]["splits"]
    assert {name: part["videos"] for name, part in found.items()} == {
        "train": 2,
        "val": 1,
        "test": 1,
    }


def test_only_what_changed_is_extracted_again(prepare, folder, tmp_path):
    first, _ = prepare()
    card = load_card(first["card"])
    features = card.path(card.features.path)
    times = {file.name: file.stat().st_mtime_ns for file in features.glob("*.npy")}
    assert "Extracting" not in prepare()[1]

    write_greys(folder / "00607.mp4", 7)
    (folder / "1E5.en.srt").write_text(SRT.replace("Hello", "Goodbye"))
    (features / "records" / "-abc.json").write_text("{")
    with pytest.raises(InputError, match=f"new or changed.*densecue prepare {first['card']}"):
        prepare_shards(card, tmp_path / "runs")
    result, progress = prepare()
    assert "Extracting 3 videos" in progress
    assert "3 of 3" in progress
    same = {name for name, time in times.items() if (features / name).stat().st_mtime_ns == time}
    assert same == {"1E5.npy", "d.e.npy"}
    videos = videos_of(result)
    assert (videos["00607"].duration, videos["1E5"].speech[0].sentence) == (7, "Goodbye there")


def test_bad_files_are_named_together_while_the_good_ones_finish(prepare, folder):
    (folder / "broken.mp4").write_text("oops")
    write_greys(folder / "garbled.mp4", 2)
    (folder / "garbled.srt").write_text("1\n00:00:xx,000 --> 00:00:02,000\nWhat\n")
    annotate(folder, ["broken", "garbled", "absent", *IDS])
    error = prepare(code=2)[1]
    assert "has no file for 1 of the 7 videos: absent" in error
    assert "Extracting" not in error
    annotate(folder, ["broken", "garbled", *IDS])
    error = prepare(code=2)[1].partition("densecue prepare: error")[2]
    for problem in ("broken.mp4 is damaged", "garbled.srt"):
        assert problem in error
    result, progress = prepare("dataset.missing_features=skip")
    assert "Extracting 2 videos" in progress
    assert sorted(videos_of(result)) == sorted(IDS)


def test_subtitles_that_are_the_annotations_are_not_also_speech(prepare, folder, capsys):
    for name in ("1E5.en.srt", "00607.srt"):
        (folder / name).write_text(SRT.replace("00:09", "00:02"))
    result, _ = prepare("--annotations", str(folder))
    assert [video.speech for video in videos_of(result).values()] == [(), ()]
    again = densecue_json(capsys, "prepare", result["card"], "dataset.videos.speech=files")
    assert [video.speech for video in videos_of(again).values()] == [(), ()]


def test_subtitles_are_compared_with_the_annotations_whenever_those_change(prepare, folder):
    (folder / "1E5.srt").write_text(SRT.replace("Hello there", "A dog runs"))

    def heard():
        return [line.sentence for line in videos_of(prepare()[0])["1E5"].speech]

    assert heard() == ["A dog runs"]
    write_table(folder / "captions.csv", {id_: [Event(1, 2, "A dog runs.")] for id_ in IDS})
    assert heard() == ["Hello there"]
    annotate(folder, IDS)
    assert heard() == ["A dog runs"]


def test_subtitles_that_caption_wrote_are_not_speech(prepare, folder):
    with Written(folder).writing(folder / "00607.srt") as scratch:
        scratch.write_text(SRT.replace("Hello there", "A guess"))
    assert videos_of(prepare()[0])["00607"].speech == ()


def test_of_several_languages_that_of_the_captions_is_taken_and_recorded(prepare, folder):
    caption = "Ein Hund läuft über die Wiese und holt den Ball."
    write_table(folder / "captions.csv", {id_: [Event(0, 2, caption)] for id_ in IDS})
    for id_ in IDS[:3]:
        (folder / f"{id_}.da.srt").write_text(SRT.replace("Hello there", "Goddag"))
        (folder / f"{id_}.de.srt").write_text(SRT.replace("Hello there", "Guten Tag"))
    result, _ = prepare()
    assert videos_of(result)["1E5"].speech[0].sentence == "Guten Tag"
    assert result["features"]["speech_languages"] == ["de"]


@pytest.mark.parametrize("state", ["absent", "broken link", "empty", "no folder"])
def test_features_outlast_videos_that_are_briefly_unreadable(prepare, folder, capsys, state):
    first, _ = prepare()
    card = load_card(first["card"])
    annotations = shutil.copy(folder / "captions.csv", folder.parent)
    moved = [f"dataset.splits.{split}={annotations}" for split in ("train", "val")]
    before = {file: file.read_bytes() for file in card.features_path.rglob("*.*")}
    away = folder.rename(folder.with_name("unplugged"))
    if state != "no folder":
        folder.mkdir()
    for id_ in IDS:
        if state == "broken link":
            (folder / f"{id_}.mp4").symlink_to("gone.mp4")
        elif state == "empty":
            (folder / f"{id_}.mp4").touch()

    # An empty file may as well be the video's new state, so it is a bad file.
    assert main(["prepare", first["card"], *moved]) == (2 if state == "empty" else 0)
    assert {file: file.read_bytes() for file in before} == before
    capsys.readouterr()
    shutil.rmtree(folder, ignore_errors=True)
    away.rename(folder)
    result, progress = prepare()
    assert "Extracting" not in progress
    assert result["fingerprint"] == first["fingerprint"]


def test_speech_can_be_switched_off_while_the_videos_are_away(prepare, folder, tmp_path):
    card = load_card(prepare()[0]["card"], {"videos.speech": "none"})
    for file in folder.rglob("*.mp4"):
        file.unlink()
    assert not prepare_shards(card, tmp_path).feature_recipe["trained_with_speech"]


def test_another_folder_does_not_take_over_from_one_that_is_unplugged(prepare, folder, capsys):
    prepare()
    moved = folder.rename(folder.parent / "unplugged")
    other = folder.parent / "other" / folder.name
    other.mkdir(parents=True)
    write_greys(other / "1E5.mp4", 9)
    assert main(["prepare", str(other)]) == 2
    assert "dataset.name=NAME" in capsys.readouterr().err
    shutil.rmtree(other)
    encoder = load_card("runs/datasets/my-1-clips/my-1-clips.yaml").features.encoder
    assert main(["prepare", str(moved.rename(other)), f"dataset.features.encoder={encoder}"]) == 0
    assert "Extracting" not in capsys.readouterr().err


def test_edits_to_the_card_stay_and_the_last_commands_settings_do_not(prepare, folder):
    path = Path(prepare("dataset.max_videos=2")[0]["card"])
    edited = path.read_text().replace("holdout: 0.15", "holdout: 0.5  # Half, on purpose.")
    path.write_text(edited.replace("fps: 1.0", "fps: 2") + "source: my kitchen\n")
    for arguments in ([], ["--annotations", shutil.copy(folder / "captions.csv", "other.csv")]):
        result, _ = prepare(*arguments)
        card = load_card(result["card"])
        assert (card.holdout, card.source, card.max_videos) == (0.5, "my kitchen", None)
        assert len(videos_of(result)["00607"].features) == 4
        assert "# Half, on purpose." in path.read_text()
    assert card.splits["val"] == [str(folder.parent / "other.csv")]
    assert load_card(prepare("dataset.holdout=0.3")[0]["card"]).holdout == 0.3


def test_a_validation_split_that_was_edited_in_stays(prepare, folder):
    annotate(folder, IDS[:3])
    path = Path(prepare()[0]["card"])
    write_table(path.with_name("val.csv"), {IDS[3]: [Event(0, 1, "text")]})
    values = yaml.safe_load(path.read_text())
    values["splits"]["val"] = "val.csv"
    del values["holdout"]
    path.write_text(yaml.safe_dump(values))
    for _ in range(2):
        assert [part["videos"] for part in prepare()[0]["splits"].values()] == [3, 1]


def test_yt_dlps_names_serve_their_ids_in_a_folder_of_any_name(tiny_clip, tmp_path, capsys):
    folder = shutil.copytree(CASES / "ytdlp_names", tmp_path / "料理 2024.1")
    (folder / "Leek soup [AAAAAAAAAAA].en.srt").write_text(SRT)
    encoder = f"dataset.features.encoder={tiny_clip[0]}"
    result = densecue_json(capsys, "prepare", folder, encoder, "--output", tmp_path)
    videos = videos_of(result)
    assert {*videos, "note"} == {*expected("ytdlp_names")}
    assert [len(videos[id_].speech) for id_ in sorted(videos)] == [1, 0]
    assert load_card(result["card"]).name == "料理-2024.1"


def test_features_of_another_recipe_or_maker_are_not_mixed_in(prepare, folder, tmp_path):
    result, _ = prepare("dataset.features.path=kept")
    error = prepare("dataset.features.path=kept", "dataset.features.fps=2", code=2)[1]
    assert "its features' fps is 1.0, but the card has 2.0" in error
    assert "did not extract" in prepare(f"dataset.features.path={folder}", code=2)[1]

    # A card of features alone takes the recipe, the durations and the speech from the manifest.
    changes = {"videos": None, "features": {"encoder": "unknown", "fps": None}}
    shards = prepare_shards(load_card(result["card"], changes), tmp_path)
    assert (shards.fingerprint, shards.feature_recipe) == (
        result["fingerprint"],
        result["features"],
    )
    with pytest.raises(InputError, match=r"encoder is ViT-test.*, but the card has other/one"):
        prepare_shards(
            load_card(result["card"], changes | {"features.encoder": "other/one"}), tmp_path
        )


def test_training_before_extraction_is_told_the_command(folder, capsys):
    card = folder / "mine.yaml"
    card.write_text("splits: {train: captions.csv, val: captions.csv}\nholdout: 0.2\nvideos: .\n")
    assert load_card(str(card)).features.encoder == "ViT-L-14-quickgelu/openai"
    assert main(["train", "mccl-own", f"dataset={card}"]) == 2
    assert f"`densecue prepare '{card}'`" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("dataset.features.encoder=resnet18", "must be timm/NAME"),
        ("dataset.features.encoder=timm/no_such_net", "cannot load the frame encoder"),
        ("dataset.features.encoder=ViT-L-14/openai", "name ViT-L-14-quickgelu/openai"),
        ("dataset.text_encoder.clip_model=ViT-B-32", "does not belong to"),
        ("dataset.splits.val=other.csv", "other.csv"),
        ("dataset.videos=null", "singly"),
        ("dataset.videos.speech=wisper", "videos.speech"),
    ],
)
def test_wrong_settings_are_named(prepare, setting, cause):
    assert cause in prepare(setting, code=2)[1]


def test_two_files_of_one_id_and_two_folders_of_one_name_are_refused(prepare, folder, capsys):
    prepare()
    other = shutil.copytree(folder, folder.parent / "other" / folder.name)
    assert main(["prepare", str(other)]) == 2
    assert "dataset.name=NAME" in capsys.readouterr().err
    write_greys(folder / "1E5.mov", 1)
    assert "have the same id, 1E5" in prepare(code=2)[1]


def test_clip_features_are_the_image_towers(tiny_clip, tmp_path):
    import open_clip

    file, (name, model) = write_greys(tmp_path / "a.mp4", 12), tiny_clip
    preprocess = open_clip.image_transform(32, is_train=False)
    with torch.inference_mode():
        pixels = torch.stack([preprocess(image) for image, _ in FrameSampler(file, 1)])
        right = model.encode_image(pixels).numpy()
    recipe = Extraction(encoder=name, fps=1, normalized=False)
    np.testing.assert_allclose(Extractor(recipe).features(file)[0], right, atol=1e-4)
    with pytest.raises(InputError, match="no longer holds the weights"):
        Extractor(recipe.model_copy(update={"weights": "other"})).features(file)


@pytest.mark.slow
def test_real_subtitles_and_whisper_hear_the_same(real_data, whisper, tiny_clip, tmp_path, capsys):
    (tmp_path / "nasa").mkdir()
    shutil.copy(real_data / "videos" / "nasa_13013.mp4", tmp_path / "nasa")
    settings = [f"dataset.features.encoder={tiny_clip[0]}", "--output", tmp_path]
    for source in ("embedded", "whisper"):
        speech = [f"dataset.videos.speech={source}", f"dataset.videos.whisper_model={whisper}"]
        result = densecue_json(capsys, "prepare", tmp_path / "nasa", *speech, *settings)
        record = json.loads(Path(result["features_folder"], "records/nasa_13013.json").read_text())
        assert (record["speech_source"], round(record["duration"])) == (source, 13)
        (line,) = (line for line in record["speech"] if "largest" in line["sentence"])
        assert line["start"] < 6 < line["end"] < 10
        assert "Goddard Space Flight Center" in " ".join(s["sentence"] for s in record["speech"])
