"""The two tokenizers, and the choice between them."""

import json
import subprocess
import sys

import pytest

import densecue
from densecue import Event, InputError
from densecue.cli import main
from densecue.errors import DensecueError
from densecue.formats.predictions import write_predictions
from densecue.metrics import Scorer
from densecue.metrics.protocols import PROTOCOLS
from densecue.metrics.tokenizers import tokenize, tokenize_with_jar
from tests.metrics.reference import java_tokens, load_references

CASES = {
    "A man cuts an onion.": "a man cuts an onion",
    "He stops. Then he runs; she waves!": "he stops then he runs she waves",
    "It's the dogs' bowl, isn't it?": "it 's the dogs bowl is n't it",
    "the man 's hat does n't fit": "the man 's hat does n't fit",
    "They cannot, so we're gonna": "they can not so we 're gon na",
    "It says \"stop.\" and 'go on'.": "it says stop and go on",
    "'cause y'all like the '90s": "'cause y' all like the '90s",
    "a (red) [big] {old} car": "a -lrb- red -rrb- -lsb- big -rsb- -lcb- old -rcb- car",
    "a <unk> and a <UNK>.</s>": "a <unk> and a <unk> </s>",
    "add 1/2 cup and 1 1/2 tsp.": "add 1/2 cup and 1\N{NO-BREAK SPACE}1/2 tsp",
    "1.5cm, 5cm, 3:30pm, 1,000 or -5": "1.5 cm 5cm 3:30 pm 1,000 or -5",
    "10% of $5 at 6'2": "10 % of $ 5 at 6 2",
    "Dr. J. Lee of the U.S. team, etc.": "dr. j. lee of the u.s. team etc.",
    "a t-shirt - well- made -- and/or w/ ice": "a t-shirt well made and/or w / ice",
    "wait... then.. go": "wait then go",
    "salt&pepper and R&B": "salt & pepper and r&b",
    "me@example.com @name, #topic, #1": "me@example.com @name #topic # 1",
    "what?! **bold** a+b=c|d": "what ?! ** bold ** a + b = c | d",
    "café 😀 au\nlait": "caf au lait",
    "...": "",
    "": "",
    **{rules.filler: rules.filler for rules in PROTOCOLS.values()},
}
# The tokenizers differ on the guess, so a score shows which one ran.
TRUTH = {"v_a": [Event(0, 10, "i ma cook")]}
GUESS = {"v_a": [Event(0, 10, "I'ma cook.")]}


@pytest.mark.parametrize(("caption", "tokens"), CASES.items())
def test_tokens(caption, tokens):
    assert tokenize(caption) == tokens


def test_the_cases_are_what_pycocoevalcap_gives(java):
    assert java_tokens(list(CASES)) == list(CASES.values())
    assert tokenize_with_jar(CASES) == CASES


def test_no_caption_disturbs_the_next_in_the_jar(java):
    breaks = [f"a{chr(code)}b" for code in (*range(32), 127, 0x85, 0x2028, 0xD83D)]
    tokens = tokenize_with_jar(["add vitamin C.", "The end", "", "zz", *breaks, "last"])
    assert (tokens["add vitamin C."], tokens["last"]) == ("add vitamin c.", "last")
    assert tokens["a\rb"] == tokens["a\fb"] == "a b"
    assert tokenize_with_jar([]) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["activitynet/val_1", "youcook2/train", "captaincook/train"])
def test_real_captions_seldom_differ_from_the_jar(real_data, java, name):
    videos = load_references(real_data / f"{name}.json")
    theirs = tokenize_with_jar(event.sentence for events in videos.values() for event in events)
    different = [caption for caption, tokens in theirs.items() if tokenize(caption) != tokens]
    assert len(different) <= len(theirs) / 1000, different


def test_nltk_is_not_imported_before_it_is_needed():
    code = "import sys, densecue.metrics; sys.exit('nltk' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_keyword_chooses_the_tokenizer_and_the_result_names_it(java):
    default = densecue.score(GUESS, TRUTH, metrics=["rouge_l"])
    exact = densecue.score(GUESS, TRUTH, metrics=["rouge_l"], tokenizer="stanford")
    assert default.values["rouge_l"] < exact.values["rouge_l"] == pytest.approx(100)
    for scores, name in ((default, "nltk"), (exact, "stanford")):
        assert scores.tokenizer == scores.to_json()["tokenizer"] == name
        assert f"tokenizer {name}" in scores.format()


def test_the_flag_reaches_both_sides_of_a_comparison(java, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_predictions(tmp_path / "guess.json", GUESS)
    entry = {"timestamps": [[0, 10]], "sentences": [TRUTH["v_a"][0].sentence]}
    (tmp_path / "truth.json").write_text(json.dumps({"v_a": entry}))
    command = ["score", "guess.json", "--references", "truth.json", "--compare", "guess.json"]
    command += ["--metrics", "rouge_l", "--tokenizer", "stanford"]

    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["tokenizer"] == result["comparison"]["other"]["tokenizer"] == "stanford"
    assert result["rouge_l"] == pytest.approx(100)
    assert main(command) == 0
    assert "tokenizer stanford" in capsys.readouterr().out


def test_java_runs_once_for_the_references_and_once_for_the_predictions(java, monkeypatch):
    batches = []

    def counted(sentences):
        batches.append(sentences)
        return tokenize_with_jar(sentences)

    monkeypatch.setattr("densecue.metrics.tokenizers.tokenize_with_jar", counted)
    videos = {f"v_{n}": [Event(0, 1, f"step {n}")] for n in range(5)}
    Scorer([videos, videos], "activitynet", ["cider"], "stanford").score(videos)
    assert len(batches) == 2


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "needs `java` on PATH.*default-jre-headless"),
        ("echo no runtime >&2; exit 1", "no runtime.*default-jre-headless"),
        ("echo one line", "one line for each caption"),
    ],
)
def test_a_missing_or_broken_java_is_explained(tmp_path, monkeypatch, script, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    with pytest.raises(DensecueError, match=message):
        densecue.score(GUESS, TRUTH, metrics=["cider"], tokenizer="stanford")


def test_an_unknown_tokenizer_is_refused():
    with pytest.raises(InputError, match="Did you mean stanford"):
        densecue.score(GUESS, TRUTH, tokenizer="standford")
