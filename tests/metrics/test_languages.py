"""References that are not English are scored by the Unicode rule, and English ones never are."""

import json
from pathlib import Path

import pytest

import densecue
from densecue import Event, InputError
from densecue.cli import main
from densecue.metrics import choose_tokenizer, require_objective
from tests.cases.toy_sets import CAPTIONS
from tests.metrics.reference import load_references

CASES = Path(__file__).parents[1] / "cases"
OTHERS = {
    "thai": ["ล้างผักให้สะอาด", "หั่นหัวหอม"],
    "korean": ["양파를 썬다", "문을 연다"],
    "arabic": ["يفتح الولد الباب", "تغسل المرأة الصحن"],
    "spanish": ["Añade el azúcar", "Corta la cebolla en trozos", "Lava el plato con agua"],
    "french": ["Un homme coupe un oignon", "Une femme lave une assiette", "Il ouvre la porte"],
    "turkish": ["Soğanı ince ince doğrayın", "Tabağı yıkayın"],
    "indonesian": ["Potong bawang merah", "Cuci piring dengan air", "Masukkan gula ke dalam panci"],
    "dutch": ["Een man snijdt een ui", "Een vrouw wast een bord", "De jongen opent de deur"],
}


def video(captions):
    return {"a": [Event(10 * n, 10 * n + 9, caption) for n, caption in enumerate(captions)]}


@pytest.mark.parametrize("language", [*CAPTIONS, *OTHERS])
def test_only_english_is_left_to_the_protocols_tokenizer(language):
    chosen = choose_tokenizer([video((CAPTIONS | OTHERS)[language])])
    assert chosen == ("nltk" if language == "english" else "unicode")


@pytest.mark.parametrize(
    "caption",
    ["A girl hits a piñata", "Sauté the jalapeño in oil", "Bake at 350° for ½ hour", "It’s “done”"],
)
def test_english_may_borrow_words_and_signs(caption):
    assert choose_tokenizer([video([*CAPTIONS["english"], caption])]) == "nltk"


@pytest.mark.parametrize("name", ["youcook2", "activitynet", "charades", "captaincook"])
def test_the_published_data_sets_are_english(real_data, name):
    path = real_data / name / ("val_1.json" if name == "activitynet" else "val.json")
    assert choose_tokenizer([load_references(path)]) == "nltk"


@pytest.mark.parametrize("language", ["chinese", "hindi", "german"])
def test_exact_near_and_unrelated_captions_score_in_that_order(language):
    captions = CAPTIONS[language]
    truth = [captions[0], captions[4]]
    guesses = truth, [captions[1], captions[4]], [captions[5], captions[3]]
    exact, near, unrelated = (densecue.score(video(guess), video(truth)) for guess in guesses)
    assert exact.values["rouge_l"] == pytest.approx(100)
    for name in ("bleu4", "rouge_l", "cider"):
        assert exact.values[name] > near.values[name] > unrelated.values[name]
    assert (exact.values["meteor"], exact.values["soda_c"]) == (None, None)
    assert exact.to_json()["tokenizer"] == "unicode"
    assert "tokenizer unicode" in exact.format()
    assert "METEOR knows only English" in exact.format()


@pytest.mark.parametrize("first", [0, 2, 4])
def test_captions_that_differ_by_a_sign_differ_in_score(first):
    right, wrong = ([caption] for caption in CAPTIONS["signs"][first : first + 2])
    scores = [densecue.score(video(g), video(right), metrics="rouge_l") for g in (right, wrong)]
    assert scores[0].values["rouge_l"] == pytest.approx(100)
    assert scores[1].values["rouge_l"] < 90


@pytest.mark.parametrize(
    "files", [("vietnamese.json", "vietnamese.references.json"), ("ru2.json", "ru.csv")]
)
def test_wrong_words_match_only_if_the_user_asks_for_an_ascii_tokenizer(files):
    paths = [CASES / name for name in files]
    assert densecue.score(*paths, metrics="rouge_l").values["rouge_l"] < 90
    asked = densecue.score(*paths, metrics="rouge_l", tokenizer="nltk")
    assert asked.values["rouge_l"] == pytest.approx(100)
    assert "reads only ASCII" in asked.format()


def test_the_command_needs_no_flag_for_another_language(capsys):
    files = CASES / "vietnamese.json", "--references", CASES / "vietnamese.references.json"
    assert main(["score", *map(str, files), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["tokenizer"], scores["meteor"]) == ("unicode", None)
    assert scores["bleu4"] < 50


def test_meteor_is_no_objective_for_another_language():
    with pytest.raises(InputError, match=r"Set validation\.objective=cider\+f1"):
        require_objective("soda_c+f1", [video(CAPTIONS["chinese"])])
    require_objective("soda_c+f1", [video(CAPTIONS["english"])])
