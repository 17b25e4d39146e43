import pytest
from hypothesis import given
from hypothesis import strategies as st

from densecue.families.sali4vid.vocabulary import (
    EOS,
    PAD,
    UNKNOWN,
    bin_to_seconds,
    events_to_tokens,
    seconds_to_bin,
    tokens_to_events,
)
from densecue.schema import Event

durations = st.floats(0.01, 1e5)


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0, 0), (2.02, 0), (2.03, 1), (100, 49), (200, 99), (-3, 0), (999, 99)],
)
def test_time_bins(seconds, expected):
    assert seconds_to_bin(seconds, 200, 100) == expected


@given(durations, st.integers(0, 99))
def test_a_bin_survives_the_way_to_seconds_and_back(duration, time_bin):
    assert seconds_to_bin(bin_to_seconds(time_bin, duration, 100), duration, 100) == time_bin


@given(durations, st.floats(0, 1))
def test_a_time_comes_back_less_than_one_bin_early(duration, share):
    back = bin_to_seconds(seconds_to_bin(share * duration, duration, 100), duration, 100)
    assert -1e-9 <= share - back / duration < 1 / 99


def test_events_there_and_back(vocabulary):
    events = [Event(51, 198, " fry it,\nslowly"), Event(5, 5, " "), Event(0, 21, "chop the ONION.")]
    tokens = events_to_tokens(events, 198, vocabulary)
    time = vocabulary.first_time
    chop, fry = vocabulary.encode("Chop the onion."), vocabulary.encode("Fry it, slowly.")
    assert tokens == [time, time + 10, *chop, time + 25, time + 99, *fry]
    assert tokens_to_events(tokens, 198, vocabulary) == [
        Event(0, pytest.approx(20), "Chop the onion."),
        Event(pytest.approx(50), 198, "Fry it, slowly."),
    ]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("", []),
        ("Chop the", []),
        ("1 2", []),
        ("1 Chop", []),
        ("2 2 Chop 3 1 Fry", []),
        ("1 2 PAD SENTINEL", []),
        ("the 1 2 Chop", [(1, 2, "Chop")]),
        ("1 2 3 4 Chop", [(3, 4, "Chop")]),
        ("1 2 Chop 7 the 8", [(1, 2, "Chop the")]),
        ("5 4 Fry 1 2 Chop EOS 3 4 Fry", [(1, 2, "Chop")]),
    ],
)
def test_malformed_sequences(vocabulary, written, expected):
    special = {"PAD": PAD, "EOS": EOS, "SENTINEL": vocabulary.sentinels[0]}
    times = {str(number): vocabulary.first_time + number for number in range(10)}
    tokens = [(special | times).get(word, vocabulary.encode(word)[0]) for word in written.split()]
    found = tokens_to_events(tokens, 99, vocabulary)
    assert [(round(e.start), round(e.end), e.sentence) for e in found] == expected


@given(st.data(), durations)
def test_the_parser_survives_any_tokens(vocabulary, data, duration):
    times = st.integers(vocabulary.first_time, len(vocabulary) - 1)
    tokens = data.draw(st.lists(times | st.integers(2, 12) | st.integers(), max_size=40))
    for event in tokens_to_events(tokens, duration, vocabulary):
        assert 0 <= event.start < event.end <= duration
        assert event.sentence.strip()
        assert "<" not in event.sentence


def test_unknown_words_do_not_pass_for_others(vocabulary):
    assert vocabulary.encode("Chop parsley")[1:] == [UNKNOWN]
