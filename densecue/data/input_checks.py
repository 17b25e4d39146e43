"""The checks on one video's frames and speech, for `prepare` and for a trained model.

Each check has a name, by which a user can allow what it refuses. A model's feature recipe holds
the `traits` of its training videos, with which a new video is compared.
"""

import base64
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cache
from typing import Any

import numpy as np

from densecue.data.video_files import BadFileError
from densecue.schema import Event, Video
from densecue.words import split_words

# Half-precision unit vectors are off by about 1e-3.
_UNIT_LENGTH_TOLERANCE = 0.02
# Most encoders put all pictures in a narrow cone, and another encoder's lie at right angles to it.
_WITHIN_CONE, _OUTSIDE_CONE = 0.6, 0.15
# With fewer of either, videos may share a direction by chance.
_FEWEST_VIDEOS, _FEWEST_DIMENSIONS = 8, 64
# A model whose training videos were silent more often has learned to do without speech.
_RELIES_ON_SPEECH = 0.8

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = re.compile(r"[^\W\d_]+")
# Telemetry has this many numbers in a line, and the same labels in most of its lines.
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
# Probabilities, above which a text is in a language and below which it is not.
_SURE_OF_LANGUAGE = 0.5
_RULED_OUT = 0.02
_PLAUSIBLE = 0.2
"""Of the likeliest language's probability."""
# Close languages, such as Croatian and Bosnian, are mistaken for each other now and then.
_SMALLEST_LANGUAGE_SHARE = 0.05


def has_unit_length(features: np.ndarray) -> bool:
    lengths = np.linalg.norm(features.astype(np.float32), axis=1)
    return not np.any(np.abs(lengths[lengths > 0] - 1) > _UNIT_LENGTH_TOLERANCE)


def to_unit_length(features: np.ndarray) -> np.ndarray:
    """Frames of zeros stay as they are."""
    lengths = np.linalg.norm(features.astype(np.float64), axis=1, keepdims=True)
    return np.asarray(features / np.where(lengths > 0, lengths, 1), features.dtype)


def misfits(frames: int, duration: float, fps: float) -> bool:
    """Whether the frames do not cover the duration at this rate."""
    # Sliding windows lose a few frames, and durations are often rounded to seconds.
    return abs(frames - duration * fps) > max(3, fps, 0.1 * duration * fps)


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


def could_be_in(text: str, language: str) -> bool:
    """For a few words, of whose language the identifier is never sure."""
    probabilities = _language_probabilities([Event(0, 0, text)])
    # A model that lacks a language falls back on English.
    rival = max(probabilities["en"], _PLAUSIBLE * max(probabilities.values()))
    return probabilities.get(language, 1) >= rival


def main_languages(found: Iterable[str | None]) -> list[str]:
    """Of many videos' languages, those that are more than strays. The commonest is first."""
    counts = Counter(filter(None, found))
    fewest = _SMALLEST_LANGUAGE_SHARE * counts.total()
    return [code for code, count in counts.most_common() if count >= fewest]


def speech_refusal(check: str, cause: str) -> BadFileError:
    """Speech is read the same way for a data set and for a model, so both settings are named."""
    return BadFileError(
        f"{cause}. To go on, set dataset.allow=[{check}], or --allow {check} for a trained model."
    )


def checked_speech(
    origin: str, lines: Sequence[Event], duration: float, allow: Collection[str] = ()
) -> tuple[Event, ...]:
    """The lines on the video's clock. Those that are timed for another cut are refused."""
    lines = _from_zero(lines, duration)
    late = [line.start for line in lines if line.start >= duration]
    # Credits often run a line or two past the end.
    is_mistimed = 4 * len(late) > len(lines) and len(late) >= min(2, len(lines))
    if is_mistimed and "late_speech" not in allow:
        count = "all" if len(late) == len(lines) else f"{len(late)} of the"
        raise speech_refusal(
            "late_speech",
            f"{count} {len(lines)} lines of {origin} lie after the end of the "
            f"{round(duration, 1):g} s video, from {min(late):g} s on. They may be timed for "
            "another cut, or in another unit",
        )
    return lines


def _from_zero(lines: Sequence[Event], duration: float) -> tuple[Event, ...]:
    """Editing programs start their timelines at 1:00:00, and broadcasters at 10:00:00."""
    starts = [line.start for line in lines]
    offset = min(starts, default=0) // _HOUR * _HOUR
    late = sum(start - offset >= duration for start in starts)
    if offset not in (_HOUR, 10 * _HOUR) or min(starts) < duration or 4 * late > len(starts):
        return tuple(lines)
    return tuple(Event(line.start - offset, line.end - offset, line.sentence) for line in lines)


def traits(videos: Iterable[Video], fps: float | None) -> dict[str, Any]:
    """Entries for the feature recipe, by which a model tells that an input is unlike its data."""
    rows = [(v.duration, len(v.features), _characters(v), _direction(v.features)) for v in videos]
    durations, frames, speech, directions = zip(*rows, strict=True)
    found: dict[str, Any] = {"long_duration": float(np.percentile(durations, 95))}
    found["trained_with_speech"] = any(speech)
    if fps is None:
        found["long_frames"] = round(float(np.percentile(frames, 95)))
    if any(speech):
        found["speech_share"] = sum(map(bool, speech)) / len(speech)
        found["longest_speech"] = max(speech)
    if len(directions) >= _FEWEST_VIDEOS and len(directions[0]) >= _FEWEST_DIMENSIONS:
        axis = _direction(np.stack(directions))
        if np.percentile(np.stack(directions) @ axis, 1) > _WITHIN_CONE:
            steps = np.round(127 * axis / np.abs(axis).max()).astype(np.int8)
            found["direction"] = base64.b64encode(steps.tobytes()).decode()
    return found


def _characters(video: Video) -> int:
    return sum(len(line.sentence) for line in video.speech)


def _direction(rows: np.ndarray) -> np.ndarray:
    mean = rows.mean(axis=0, dtype=np.float64)
    return np.asarray(mean / (np.linalg.norm(mean) or 1), np.float32)


def frame_mismatches(features: np.ndarray, trained: Mapping[str, Any]) -> dict[str, str]:
    """How the frames are unlike those of the feature recipe `trained`, by the check's name."""
    if not features.any():
        return {"zero_features": "the features are all zero"}
    if "direction" in trained:
        axis = np.frombuffer(base64.b64decode(trained["direction"]), np.int8)
        if _direction(features) @ _direction(axis[None]) < _OUTSIDE_CONE:
            cause = "the features seem to be of another encoder than the model's"
            return {"other_features": f"{cause}, {trained['encoder']}"}
    if not trained["normalized"] and has_unit_length(features):
        return {"other_features": "the frames have unit length, and the model's training ones not"}
    return {}


def speech_mismatches(
    video: Video, shares_read: Mapping[Video, float], trained: Mapping[str, Any]
) -> dict[str, str]:
    """Likewise for speech. `shares_read` says how much of it the model reads in each window."""
    found, languages = {}, trained.get("speech_languages", ())
    for window, share in shares_read.items():
        # A model that lost as much of its training transcripts is used as it was trained.
        if share < 1 and _characters(window) > trained.get("longest_speech", 0):
            found["cut_speech"] = (
                f"the model has room for only the first {int(100 * share)}% of the transcript. "
                "It takes a shorter part of the video"
            )
    if not video.speech and trained.get("speech_share", 1) > _RELIES_ON_SPEECH:
        found["no_speech"] = (
            "the model was trained with speech and gets none. It takes subtitles, a card's "
            "speech or --speech whisper"
        )
    if language := other_language(video.speech, languages):
        found["speech_language"] = (
            f"the speech is in {language}, but the model was trained on {', '.join(languages)}"
        )
    return found
