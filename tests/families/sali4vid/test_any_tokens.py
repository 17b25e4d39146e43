"""The time-token parser on seeded arbitrary sequences, as an untrained model writes them."""

from hypothesis import given, settings
from hypothesis import strategies as st

from densecue.families.sali4vid.vocabulary import EOS, tokens_to_events
from densecue.formats.text import MAX_VIDEO_SECONDS


@settings(derandomize=True, deadline=None)
@given(st.data(), st.floats(0, MAX_VIDEO_SECONDS))
def test_any_tokens_give_sound_events_and_keep_a_good_one(vocabulary, data, duration):
    first, last = vocabulary.first_time, len(vocabulary) - 1
    token = st.integers(first, last) | st.integers(0, last) | st.integers()
    noise = data.draw(st.lists(token, max_size=60))
    good = [first, last, *vocabulary.encode("Chop")]

    events = tokens_to_events([*noise, *good], duration, vocabulary)

    assert all(0 <= event.start < event.end <= duration and event.sentence for event in events)
    if EOS not in noise and duration > 0:
        assert (events[-1].start, events[-1].end, events[-1].sentence) == (0, duration, "Chop")
