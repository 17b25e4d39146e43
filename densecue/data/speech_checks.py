"""Notice subtitles that read without a fault, and still are not a video's speech."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher
from functools import cache
from typing import Any

from densecue.data.video_files import BadFileError
from densecue.schema import Event
from densecue.words import split_words

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = re.compile(r"[^\W\d_]+")
_FEWEST_READINGS = 3
_FEWEST_LINES = 3
_TELEMETRY_SHARE = 0.8

# Shares of words in common. No real transcript of YouCook2 has over 0.58 with its captions, though
# some cooks read their recipes aloud.
_ALIKE = 0.6
_CORRECTED = 0.7
_VERBATIM = 0.9
_ALIKE_IN_LETTERS = 0.75
_SAME_TIME_SECONDS = 0.5
_FEWEST_WORDS = 3

_HOUR = 3600
_SAMPLE_CHARACTERS = 1000
_SURE_OF_LANGUAGE = 0.5
_RULED_OUT = 0.02
# Close languages, such as Croatian and Bosnian, are mistaken for each other now and then.
_SMALLEST_LANGUAGE_SHARE = 0.05


def is_telemetry(lines: Sequence[Event]) -> bool:
    """Drones and dashcams log readings as subtitles: the same labels around other numbers."""
    readings = (e.sentence for e in lines if len(_NUMBER.findall(e.sentence)) >= _FEWEST_READINGS)
    labels = Counter(tuple(_WORD.findall(text)) for text in readings)
    return max(labels.values(), default=0) >= max(_FEWEST_LINES, _TELEMETRY_SHARE * len(lines))


def repeats_annotations(lines: Sequence[Event], events: Sequence[Event]) -> bool:
    """Whether the lines are a video's captions, or were before one of the two was corrected."""
    spoken, written = _worded(lines), _worded(events)
    if not spoken or not written:
        return False
    # As whole texts, they match however the cues are cut or timed.
    is_paired = len(spoken) == len(written) and all(
        _overlap(line, event) for (line, _), (event, _) in zip(spoken, written, strict=True)
    )
    texts = ([word for _, words in side for word in words] for side in (spoken, written))
    if _share_at_least(_ALIKE if is_paired else _CORRECTED, *texts):
        return True

    # Line by line, they match though one side has much that the other lacks.
    timed, verbatim = set(), set()
    for i, (line, said) in enumerate(spoken):
        for j, (event, words) in enumerate(written):
            if max(abs(line.start - event.start), abs(line.end - event.end)) > _SAME_TIME_SECONDS:
                if _share_at_least(_VERBATIM, said, words):
                    verbatim.add((i, j))
            elif _share_at_least(_ALIKE, said, words) or _share_at_least(
                _ALIKE_IN_LETTERS, " ".join(said), " ".join(words)
            ):
                timed.add((i, j))
    # Among many other lines, a speaker may well say a caption or two.
    given_away = timed | verbatim if len(verbatim) >= _FEWEST_LINES else timed
    copies, captions = {i for i, _ in timed | verbatim}, {j for _, j in given_away}
    return 2 * len(copies) >= len(spoken) or 2 * len(captions) >= len(written)


def _worded(events: Iterable[Event]) -> list[tuple[Event, list[str]]]:
    ordered = sorted(events, key=lambda event: (event.start, event.end))
    return [(event, words) for event in ordered if (words := split_words(event.sentence))]


def _overlap(first: Event, second: Event) -> bool:
    return first.start < second.end and second.start < first.end


def _share_at_least(share: float, first: Sequence[str], second: Sequence[str]) -> bool:
    # A word or two in common is no sign of a copy.
    if min(len(first), len(second)) < _FEWEST_WORDS:
        return first == second
    # A cheap bound settles nearly every pair.
    known = set(second)
    if 2 * sum(item in known for item in first) < share * (len(first) + len(second)):
        return False
    matcher = SequenceMatcher(None, first, second, autojunk=False)
    return matcher.quick_ratio() >= share and matcher.ratio() >= share


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    # The longer codes are mostly dialects, which would split their language's probability.
    identifier.set_languages([code for code in identifier.labels if len(code) == 2])
    return identifier


def _language_probabilities(lines: Sequence[Event]) -> dict[str, float]:
    """The likeliest first."""
    # From all over the video, since a greeting is often in another language.
    step = 1 + sum(len(line.sentence) for line in lines) // _SAMPLE_CHARACTERS
    return dict(_identifier().rank(" ".join(line.sentence for line in lines[::step])))


def detect_language(lines: Sequence[Event]) -> str | None:
    """An ISO 639-1 code, or None where the text does not tell."""
    if not lines:
        return None
    code, probability = next(iter(_language_probabilities(lines).items()))
    return code if probability >= _SURE_OF_LANGUAGE else None


def other_language(lines: Sequence[Event], languages: Collection[str]) -> str | None:
    """The language of the lines, if it clearly is none of `languages`."""
    if not languages or (found := detect_language(lines)) in (None, *languages):
        return None
    probabilities = _language_probabilities(lines)
    # A language that the identifier lacks cannot be ruled out.
    return found if all(probabilities.get(code, 1) < _RULED_OUT for code in languages) else None


def main_languages(found: Iterable[str | None]) -> list[str]:
    """Of many videos' languages, those that are more than strays. The commonest is first."""
    counts = Counter(filter(None, found))
    fewest = _SMALLEST_LANGUAGE_SHARE * counts.total()
    return [code for code, count in counts.most_common() if count >= fewest]


def language_error(origin: str, found: str, languages: Collection[str]) -> BadFileError:
    return BadFileError(
        f"the language of {origin} is {found}, but the model was trained on speech in "
        f"{', '.join(languages)}. Give it subtitles in that language. "
        + _override("speech_language")
    )


def _override(check: str) -> str:
    return f"To go on, set dataset.allow=[{check}], or --allow {check} for a trained model."


def checked_speech(
    origin: str,
    lines: Sequence[Event],
    duration: float,
    allow: Collection[str] = (),
    languages: Collection[str] = (),
) -> tuple[Event, ...]:
    """The lines on the video's clock. Those of another cut or not in `languages` are refused."""
    lines = _from_zero(lines, duration)
    late = [line.start for line in lines if line.start >= duration]
    # Credits often run a line or two past the end.
    is_mistimed = 4 * len(late) > len(lines) and len(late) >= min(2, len(lines))
    if is_mistimed and "late_speech" not in allow:
        count = "all" if len(late) == len(lines) else f"{len(late)} of the"
        raise BadFileError(
            f"{count} {len(lines)} lines of {origin} lie after the end of the "
            f"{round(duration, 1):g} s video, from {min(late):g} s on. They may be timed for "
            "another cut, or in another unit. " + _override("late_speech")
        )
    if "speech_language" not in allow and (found := other_language(lines, languages)):
        raise language_error(origin, found, languages)
    return lines


def _from_zero(lines: Sequence[Event], duration: float) -> tuple[Event, ...]:
    """Editing programs start their timelines at 1:00:00, and broadcasters at 10:00:00."""
    starts = [line.start for line in lines]
    offset = min(starts, default=0) // _HOUR * _HOUR
    if offset not in (_HOUR, 10 * _HOUR) or min(starts) < duration:
        return tuple(lines)
    if 4 * sum(start - offset >= duration for start in starts) > len(starts):
        return tuple(lines)
    return tuple(Event(line.start - offset, line.end - offset, line.sentence) for line in lines)
