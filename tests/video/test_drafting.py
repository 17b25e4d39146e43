"""Captions with no trained model, and SigLIP's paired towers."""

import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from PIL import Image, ImageDraw

from densecue import Event, InputError
from densecue.cli import main
from densecue.config.card import Card, Drafting
from densecue.data.extracted import Extraction
from densecue.formats.annotations import read_annotations
from densecue.formats.predictions import write_table
from densecue.inference.drafting import (
    Describer,
    find_scenes,
    key_frames,
    scenes_of,
    split_long,
    whole_sentences,
)
from densecue.report.review import VideoReview, add_thumbnails
from densecue.retrieval.text_space import TextSpace
from densecue.schema import Video
from densecue.video.extractor import FrameEncoder
from densecue.video.frames import frames_at
from densecue.video.speech import Whisper
from tests.local import CPU, densecue_json
from tests.video import tiny_models
from tests.video.films import write_greys, write_video

FILES = ["*.json", "*.txt", "*.model", "model.safetensors"]
SIGLIP = "google/siglip-base-patch16-224"


def at_angles(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def test_a_short_scene_joins_the_neighbour_that_it_is_like():
    features = at_angles(*[0] * 20, 110, 110, *[170] * 20)
    assert find_scenes(features, 1, 1) == [range(20), range(20, 22), range(22, 42)]
    assert find_scenes(features, 1, 3) == [range(20), range(20, 42)]
    assert find_scenes(features, 1, 100) == [range(42)]


def test_a_long_scene_is_cut_where_it_changes_most():
    features = at_angles(*[90] * 5, *[0] * 12, *[8] * 8)
    assert split_long(features, range(5, 25), 15) == [range(5, 17), range(17, 25)]
    assert split_long(features, range(3), 0.5) == [range(1), range(1, 2), range(2, 3)]


def test_noise_in_a_still_video_is_no_cut():
    features = at_angles(*np.random.default_rng(0).normal(0, 1, 60))
    assert find_scenes(features, 1, 0) == [range(60)]
    assert find_scenes(features[:1], 1, 6) == [range(1)]


def test_a_key_frame_is_the_most_typical_of_its_part():
    features = at_angles(0, 0, 20, 45, 80, 90, 100)
    assert key_frames(features, range(1, 7), 2) == [2, 5]
    assert key_frames(features, range(1), 3) == [0]


@pytest.mark.parametrize(
    ("text", "kept"),
    [("A dog runs. It is 2.5 m", "A dog runs."), ("a dog on a 2.5 m", "a dog on a 2.5 m")],
)
def test_a_sentence_that_was_cut_off_is_dropped(text, kept):
    assert whole_sentences(text) == kept


def test_drafts_read_back_as_annotations_and_run_no_formula(tmp_path):
    videos = {
        "-aB_c": [Event(0, 4.5, '=1+1, said "he"'), Event(4.5, 9, "Un café.")],
        "007": [Event(0, 1, "A dog runs.")],
    }
    write_table(tmp_path / "drafts.csv", videos, "some/model")
    read = read_annotations(tmp_path / "drafts.csv")
    assert {id_: list(annotation.events) for id_, annotation in read.items()} == videos
    text = (tmp_path / "drafts.csv").read_text(encoding="utf-8-sig")
    assert ' -aB_c,0.00,4.50," =1+1' in text
    assert text.count("model-labelled by some/model") == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["features.npy"], "only a --model can caption features"),
        (["film.mp4", "--to", "drafts.csv"], "was corrected, or is not on record"),
        (["film.mp4", "--set", "min_second=1"], "Did you mean min_seconds?"),
        (["film.mp4", "--model", "any", "--prompt", "Who?"], "with no --model"),
        (["film.mp4", "--model", "any", "--language", "de"], "writes as its training captions do"),
        (["film.mp4", "--language", "elvish"], "'elvish' is no language"),
    ],
)
def test_wrong_requests_fail_before_any_download(tmp_path, capsys, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("features.npy", "film.mp4", "drafts.csv"):
        (tmp_path / name).write_text("kept")
    assert main(["caption", *arguments]) == 2
    assert cause in capsys.readouterr().err
    assert (tmp_path / "drafts.csv").read_text() == "kept"


def test_chosen_frames_and_thumbnails_come_from_their_times(tmp_path):
    write_greys(tmp_path / "clip.mp4", 8)
    some = list(frames_at(tmp_path / "clip.mp4", [2.1, 2.1, 6.1], 16))
    assert [np.mean(frame) for frame in some] == pytest.approx([20, 20, 60], abs=2)
    assert max(some[0].size) == 16

    videos = [VideoReview(id_, [], [], 0, 0, duration=8) for id_ in ("v_clip", "absent")]
    add_thumbnails(videos, tmp_path)
    assert [len(set(video.thumbnails)) for video in videos] == [8, 0]


def picture(colour, shape):
    image = Image.new("RGB", (224, 224), "white")
    getattr(ImageDraw.Draw(image), shape)((40, 40, 184, 184), fill=colour)
    return image


@pytest.fixture(scope="module")
def blip(tmp_path_factory):
    """The folder of a tiny captioner with random weights."""
    from transformers import BertTokenizer, BlipConfig, BlipImageProcessor, BlipProcessor
    from transformers import BlipForConditionalGeneration as Blip

    folder = tmp_path_factory.mktemp("blip")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "photo", "dog"]
    size = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    size |= {"num_attention_heads": 1}
    text = size | {"vocab_size": len(words), "bos_token_id": 2, "sep_token_id": 3}
    config = BlipConfig(text_config=text, vision_config=size | {"image_size": 32})
    Blip(config).save_pretrained(folder)
    tokenizer = BertTokenizer({word: number for number, word in enumerate(words)})
    pictures = BlipImageProcessor(size={"height": 32, "width": 32})
    BlipProcessor(pictures, tokenizer).save_pretrained(folder)
    return folder


def test_a_captioner_with_no_chat_template_goes_on_from_the_prompt(blip):
    def describe(**settings):
        describer = Describer(Drafting(describer=str(blip), judge=None, **settings), CPU)
        return describer.describe([picture("red", "ellipse")] * 2, "")[0]

    assert describe(prompt="a photo").startswith("a photo")
    assert set(describe().split()) <= {"a", "photo", "dog"}
    with pytest.raises(InputError, match="cannot be told a language"):
        describe(language="de")


@pytest.mark.parametrize(
    "changes",
    [
        {"config.json": {"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}},
        {
            "processor_config.json": {
                "processor_class": "Own",
                "auto_map": {"AutoProcessor": "own.Own"},
            }
        },
        {
            "processor_config.json": {
                "image_processor": {
                    "image_processor_type": "Own",
                    "auto_map": {"AutoImageProcessor": "own.Own"},
                }
            }
        },
        {
            "config.json": {"model_type": "own"},
            "tokenizer_config.json": {
                "tokenizer_class": "Own",
                "auto_map": {"AutoTokenizer": ["own.Own", None]},
            },
        },
    ],
    ids=["model", "processor", "image processor", "tokenizer"],
)
def test_a_models_own_code_is_neither_run_nor_asked_about(blip, tmp_path, monkeypatch, changes):
    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "y")
    folder = shutil.copytree(blip, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...\n")
    for name, values in changes.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | values))
    with pytest.raises(InputError, match="needs code of its own, which densecue never runs"):
        Describer(Drafting(describer=str(folder)), torch.device("cpu"))
    with pytest.raises(InputError, match="cannot load the model"):
        Whisper(str(folder), None, torch.device("cpu"))
    assert not asked
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_video_is_captioned_with_no_model(tmp_path, capsys, resnet):
    describer = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    snapshot_download(describer, allow_patterns=FILES)
    shots = [picture("red", "ellipse")] * 4 + [picture("blue", "rectangle")] * 5
    write_video(tmp_path / "film.mp4", list(enumerate(shots)), 9)
    # The describer's own marker for a picture is text when someone says it.
    (tmp_path / "film.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nAn <image> tag\n")
    flags = ["--describer", describer, "--prompt", "What shape is this?", "--format", "csv"]
    flags += ["--set", "judge=null", "--set", "frames=1"]
    result = densecue_json(capsys, "caption", tmp_path / "film.mp4", *flags, "--output", tmp_path)
    first, second = result["results"]["film"]
    assert (first["timestamp"], second["timestamp"]) == ([0, 4], [4, 9])
    assert "circle" in first["sentence"].lower()
    assert "square" in second["sentence"].lower()
    read = densecue_json(capsys, "inspect", *result["files"])
    assert read["film"]["sentences"] == [first["sentence"], second["sentence"]]


@pytest.mark.slow
def test_siglips_text_tower_finds_its_own_frames(tmp_path):
    name = SIGLIP
    snapshot_download(name, allow_patterns=FILES)
    values = {"name": "own", "root": ".", "splits": {"train": "none"}, "videos": "."}
    card = Card.parse(values | {"features": {"encoder": name}}, "card")
    assert (card.text_encoder.kind, card.mismatches()) == ("siglip", [])
    shown = {
        "A red circle.": picture("red", "ellipse"),
        "A blue square.": picture("blue", "rectangle"),
        "A green circle.": picture("green", "ellipse"),
    }
    encoder = FrameEncoder(Extraction.of_card(card), torch.device("cpu"))
    frames = encoder.encode((image, 1) for image in shown.values())
    # Wrong captions, so that nothing which is fitted can help.
    examples = [(Video("a", 3, frames), [Event(0, 3, "Nothing.")])]
    texts = TextSpace.fit(card.text_encoder, examples, tmp_path).embed(list(shown))
    assert (frames.astype(float) @ texts.T).argmax(axis=1).tolist() == [0, 1, 2]


def test_a_dissolve_is_cut_though_hard_cuts_raise_the_threshold():
    flashes = [0, 90] * 6
    features = at_angles(*flashes, *[0] * 16, *np.linspace(0, 40, 6), *[40] * 16)
    assert find_scenes(features, 1, 6)[-1].start <= 12
    assert 29 <= scenes_of(features, Drafting())[-1].start <= 33
    drifting = at_angles(*np.linspace(0, 20, 40))
    assert scenes_of(drifting, Drafting()) == [range(40)]


@pytest.fixture(scope="module")
def tiny_describer(tmp_path_factory):
    return tiny_models.smolvlm(tmp_path_factory.mktemp("describer"))


def test_candidates_differ_begin_with_the_likeliest_and_leave_the_random_state(tiny_describer):
    def candidates(**settings):
        describer = Describer(Drafting(describer=tiny_describer, max_tokens=3, **settings), CPU)
        state = torch.get_rng_state()
        found = describer.candidates([picture("red", "ellipse")] * 2, "")
        assert torch.equal(torch.get_rng_state(), state)
        return found

    several = candidates()
    assert (len(several), candidates(), candidates(judge=None)) == (4, several, several[:1])


def test_a_language_is_asked_for_and_captions_in_another_are_refused(tiny_describer):
    describer = Describer(Drafting(describer=tiny_describer, language="de", judge=None), CPU)
    tokens = describer._inputs([picture("red", "ellipse")], "")["input_ids"][0]
    assert "Answer in German." in describer._chat.processor.decode(tokens)
    english, german = "A man is talking to the camera.", "Ein Mann spricht in die Kamera."
    assert describer._in_language([english, german]) == [german]
    for captions in ([english], ["A man talks.", "He is there.", "A dog runs.", "The end."]):
        with pytest.raises(InputError, match="was asked for German, and wrote"):
            describer._in_language(captions)


@pytest.mark.slow
def test_the_judge_keeps_the_truest_candidate(tiny_describer):
    snapshot_download(SIGLIP, allow_patterns=FILES)
    describer = Describer(Drafting(describer=tiny_describer, judge=SIGLIP), CPU)
    describer.candidates = lambda *_: ["A dog in the snow.", "A red circle.", "A blue square."]
    sentence, confidence = describer.describe([picture("red", "ellipse")] * 2, "")
    assert sentence == "A red circle."
    assert confidence > describer.describe([picture("green", "ellipse")], "")[1]
