import json
import random
import string
import time

import pytest

from densecue.metrics.tokenizer import tokenize
from tests.metrics.reference import java_tokens

# What language models, byte-pair decoders and half-trained captioners put out.
FRAGMENTS = """
    a A I the The Then man cut onions It X can't won't DON'T cannot gonna Wanna gotta lemme 'tis
    's 're 'll n't 'em 'til 'cause 'n' y'all o'clock O'Neil ma'am d'oeuvre c'mon s'mores l' ol'
    Mr. dr. etc. St. no. No. fig. vs. e.g. i.e. a.m. U.S. U.S Ph.D. Inc. Co. Ltd. Wash. wash. oz.
    1 2 12 350 2024 '90s '99 1/2 3/4 1.5 .5 1,000 10:30 00:01:05 -5 +3 12/25/2024 2nd 350F 5x7 $ US$
    555 1234 (555) stir-fry anti- re-add and/or w/ snake_case R&B AT&T c++ C# #tag @user me@x.org
    http://a.io/b?c=1 www.site.com site.com/menu clip.mp4 photo.jpg <unk> <pad> </s> <s> <time=12>
    <extra_id_0> <|endoftext|> [CLS] [UNK] ##ing @@ <br/> &amp; &lt; &gt; &quot; &apos; &nbsp; &#39;
    &eacute; &mdash; :) :-( ;D =P ^_^ (^_^) -LRB- ** __ -- ----- ... .. !! ?! ``` '' ||| \\n -> =>
    abc123!@# café ’s “ ” — … ½ ° 😀 切る ▁ \x00 \x07
""".split()  # noqa: SIM905


def generated_captions(count):
    rng = random.Random(0)
    gaps = [" "] * 30 + [""] * 12 + ["  ", "\t", "\n", ". ", ", ", *string.punctuation]
    for _ in range(count):
        yield "".join(rng.choice(FRAGMENTS) + rng.choice(gaps) for _ in range(rng.randint(1, 8)))
        yield "".join(rng.choices(string.punctuation + "  adnstxAD012", k=rng.randint(1, 12)))


def captions_in(content):
    if isinstance(content, list):
        for item in content:
            yield from captions_in(item)
    elif isinstance(content, dict):
        for key, value in content.items():
            if key in ("sentence", "sentences", "text"):
                yield from [value] if isinstance(value, str) else value
            else:
                yield from captions_in(value)


def disagreements(captions):
    pairs = zip(captions, java_tokens(captions), strict=True)
    return [(text, theirs, tokenize(text)) for text, theirs in pairs if theirs != tokenize(text)]


def test_agrees_with_java_on_every_published_caption(java, real_data):
    files = [json.loads(path.read_bytes()) for path in real_data.glob("*/*.json")]
    captions = sorted(set(captions_in(files)))
    print(f"{len(captions):,} distinct captions")
    assert len(captions) > 100_000
    assert disagreements(captions) == []


def test_agrees_with_java_on_generated_text(java):
    assert disagreements(list(generated_captions(20_000))) == []


@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("The man's dog can't (yet) swim!", "the man 's dog ca n't -lrb- yet -rrb- swim"),
        ("Add 1 1/2 cups, stir-fry, etc.", "add 1\xa01/2 cups stir-fry etc."),
        ("abc123!@#", "abc123!@#"),
        ("one\r\ntwo\vthree\ffour\u2028five", "one two three four five"),
        ("sauté😀it", "saut it"),
        ("", ""),
        (" ... ", ""),
    ],
)
def test_examples(caption, tokens):
    assert tokenize(caption) == tokens


@pytest.mark.parametrize("unit", ["a,", "a@.", "-eu-u.s.", "<a b ", "www.#", "1 ", "'", "a"])
def test_runaway_repetition_does_not_stall_it(unit):
    started = time.process_time()
    tokenize("a" + unit * 2000)
    assert time.process_time() - started < 10
