"""Every family gives a training caption back as it was written, in any language."""

from pathlib import Path

import numpy as np
import pytest
import torch

from densecue import Event, load
from densecue.config.card import TextEncoder
from densecue.data.shards import Shards
from densecue.families import NAMES
from densecue.families.framewise.decoding import CaptionBank
from densecue.families.framewise.preparer import Assets as FramewiseAssets
from densecue.families.mccl.preparer import Assets as McclAssets
from densecue.families.sali4vid.preparer import Assets as Sali4VidAssets
from densecue.families.sali4vid.vocabulary import UNKNOWN, tokens_to_events
from densecue.retrieval.text_space import TextSpace
from densecue.schema import Video
from densecue.training.examples import Examples
from densecue.training.loop import build_network
from tests.cases.toy_sets import CAPTIONS, write
from tests.local import make_job, saved

CASES = Path(__file__).parents[1] / "cases"
SETS = {
    **CAPTIONS,
    "lower case": ["chop the onion", "añade el azúcar", "add 1/2 tsp. of salt", "ねぎを洗う。"],
    "odd": [
        *("Dog bites man", "Man bites dog", "man bites dog.", "iPhone's «Écran» , ２ m²!"),
        *(
            "a </s> <pad> <extra_id_0> <end>",
            "Thêm đường",
            "ใส่น้ำตาล",
            "أضف السكر",
            "👩‍🍳 ok...",
            "?",
        ),
    ],
}
SMALL_T5 = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
# Their text encoder takes seconds to load, and has no part in spelling.
WITHOUT_TEXT_ENCODER = {"prepare.retrieval.enabled": False, "loss.matching": "location"}


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    """The real t5-small's tokenizer, with tiny random weights."""
    from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

    folder = tmp_path_factory.mktemp("t5")
    T5ForConditionalGeneration(T5Config(**SMALL_T5)).save_pretrained(folder)
    AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(folder)
    return str(folder)


def job_on(card, family, output, t5=None, recipe="auto"):
    own = {"mccl": WITHOUT_TEXT_ENCODER, "sali4vid": {"prepare.text.t5": t5}}.get(family, {})
    return make_job(f"{family}-{recipe}", output, {"dataset": str(card), **own})


def assert_targets_spell_the_captions(job):
    """A model that has learned its targets then writes the captions."""
    examples, family = Examples(job.examples), job.recipe.family
    records = list(Shards.open(job.shards).records("train"))
    assets = {"mccl": McclAssets, "sali4vid": Sali4VidAssets, "framewise": FramewiseAssets}[family]
    assets = assets(examples.assets)
    for (_, events), example in zip(records, examples.read(range(len(records))), strict=True):
        if family == "mccl":
            spelled = [assets.vocabulary.sentence(ids) for ids in example["words"]]
        elif family == "sali4vid":
            found = tokens_to_events(example["target"].tolist(), 1, assets.vocabulary)
            spelled = [event.sentence for event in found]
        else:
            spelled = [assets.captions[number] for number in example["caption_ids"]]
        assert spelled == [event.sentence for event in events]


# Spanwise's tokens are its writer's, and are tested with it.
@pytest.mark.parametrize("family", [name for name in NAMES if name != "spanwise"])
@pytest.mark.parametrize("name", SETS)
def test_toy_sets(tmp_path, t5, family, name):
    card = write(tmp_path / "toy", SETS[name])
    assert_targets_spell_the_captions(job_on(card, family, tmp_path, t5))


@pytest.mark.parametrize("name", ["lower case", "odd"])
def test_a_new_t5s_own_tokens(tmp_path, name):
    assert_targets_spell_the_captions(
        job_on(write(tmp_path / "toy", SETS[name]), "sali4vid", tmp_path)
    )


@pytest.mark.parametrize(
    ("case", "family", "recipe"),
    [("japanese", "sali4vid", "auto"), ("spanish", "sali4vid", "auto"), ("hindi", "mccl", "own")],
)
def test_cases(tmp_path, t5, case, family, recipe):
    card = CASES / case / "card.yaml"
    assert_targets_spell_the_captions(job_on(card, family, tmp_path, t5, recipe))


def test_a_bundle_keeps_the_tokens_gained_for_captions_and_speech(tmp_path, t5):
    card = write(tmp_path / "toy", CAPTIONS["chinese"])
    (card.parent / "speech.json").write_text(
        '{"train0": {"start": [1], "end": [5], "text": ["ねぎを水で洗います"]}}', encoding="utf-8"
    )
    settings = {"dataset.speech": "speech.json", "prepare.text.t5": t5}
    settings |= {"validation.tuning_share": 0.0, "decoding.fit": False}
    job = make_job("vid2seq-auto", tmp_path, {"dataset": str(card), **settings})
    model = load(saved(job, build_network(job).weights(), tmp_path / "model"))
    vocabulary = Sali4VidAssets(model.bundle.assets).vocabulary
    tokens = vocabulary.encode("一个女人在切洋葱")
    assert vocabulary.decode(tokens) == "一个女人在切洋葱"
    assert len(model.network.t5.shared.weight[tokens].unique(dim=0)) == len(tokens)
    video = Video("new", 9, np.ones((9, 32)), (Event(1, 2, "ねぎを洗います"),))
    heard = model.preparer.inputs(video)["speech"].tolist()
    assert UNKNOWN not in heard
    assert vocabulary.decode(heard) == "ねぎを洗います"


@pytest.mark.parametrize("name", ["signs", "hindi", "odd"])
def test_framewise_can_prefer_each_caption_to_all_others(tmp_path, name):
    job = job_on(write(tmp_path / "toy", SETS[name]), "framewise", tmp_path)
    assets = FramewiseAssets(Examples(job.examples).assets)
    assert sorted(assets.captions) == sorted(SETS[name])
    vectors = CaptionBank(assets)(torch.eye(len(assets.words)))
    assert (vectors.T @ vectors - torch.eye(len(SETS[name]))).max() < 0.99


def test_concepts_are_words_of_any_script(tmp_path):
    job = job_on(write(tmp_path / "toy", CAPTIONS["hindi"]), "mccl", tmp_path)
    assert {"लड़का", "लड़की"} <= set(McclAssets(Examples(job.examples).assets).concepts)


def fitted_space(settings, captions, word_vectors):
    """Each caption's frame lies along an axis of its own."""
    video = Video("v", len(captions), np.eye(len(captions), dtype=np.float32))
    events = [Event(at, at + 1, caption) for at, caption in enumerate(captions)]
    return TextSpace.fit(settings, [(video, events)], word_vectors)


def test_an_english_sentence_model_still_tells_other_scripts_apart(tmp_path, sentence_model):
    captions = ["Gives 👍", "Gives 👎", "切洋葱", "切葱", "ใส่", "ล้าง"]
    space = fitted_space(TextEncoder(sentence_model=sentence_model), captions, tmp_path)
    space.save(tmp_path)
    embedded = TextSpace.load(tmp_path).embed([f"{caption}!" for caption in captions])
    assert embedded.argmax(axis=1).tolist() == list(range(len(captions)))


def test_word_vectors_match_words_with_marks_and_without_spaces(tmp_path):
    path = tmp_path / "words.json"
    path.write_text('{"लड़का": [1, 0, 0], "लड़की": [0, 1, 0], "洋葱": [0, 0, 1]}', encoding="utf-8")
    captions = ["लड़का खोलता है", "लड़की खोलती है", "在切洋葱"]
    space = fitted_space(TextEncoder(kind="word_vectors"), captions, path)
    assert space.embed(captions).tolist() == np.eye(3).tolist()
