from hypothesis import given
from hypothesis import strategies as st

from densecue.families.sali4vid.settings import Loss
from densecue.families.sali4vid.vocabulary import EOS, SpanCorruption

SENTINELS = range(5000, 5100)


def speech_of(tokens):
    return [*range(10, 10 + tokens), EOS]


@given(st.integers(2, 1000), st.floats(0.01, 0.99), st.floats(1, 20), st.integers(0, 2**32 - 1))
def test_the_target_restores_the_speech(tokens, density, span, seed):
    corruption = SpanCorruption(Loss(noise_density=density, mean_noise_span=span), SENTINELS)
    corrupted, target = corruption.corrupt(speech_of(tokens), seed)
    hidden = {}
    for token in target[:-1]:
        if token in SENTINELS:
            current = hidden[token] = []
        else:
            current.append(token)
    assert all(hidden.values())
    assert list(hidden) == list(SENTINELS[: len(hidden)])
    assert [t for token in corrupted for t in hidden.get(token, [token])] == speech_of(tokens)
    assert len(target) == corruption.target_length(tokens + 1)


def test_a_quarter_is_hidden_in_spans_of_five_that_follow_the_seed():
    corruption = SpanCorruption(Loss(), SENTINELS)
    corrupted, target = corruption.corrupt(speech_of(400), seed=1)
    assert (len(corrupted), len(target)) == (300 + 20 + 1, 100 + 20 + 1)
    assert corruption.corrupt(speech_of(400), seed=1) == (corrupted, target)
    assert corruption.corrupt(speech_of(400), seed=2)[1] != target


def test_any_token_may_be_hidden():
    corruption = SpanCorruption(Loss(), SENTINELS)
    hidden = {token for seed in range(99) for token in corruption.corrupt(speech_of(8), seed)[1]}
    assert hidden >= set(speech_of(8))


def test_no_speech_has_no_target():
    assert SpanCorruption(Loss(), SENTINELS).target_length(1) == 0
