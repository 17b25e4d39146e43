"""Tell when a video is unlike those that a model was trained on, so that its events would be wrong.

Each mismatch has a name, by which a user can allow it.
"""

from collections.abc import Collection, Mapping
from typing import Any, get_args

from densecue.config.card import DataCheck
from densecue.data.extracted import differences
from densecue.data.speech_checks import other_language
from densecue.data.traits import has_unit_length, is_of_another_encoder, speech_length
from densecue.errors import InputError, suggest
from densecue.inference.bundle import Bundle
from densecue.schema import Video

CHECKS = (
    *("no_speech", "cut_speech", "other_features", "seen_videos", "placeholders", "overwrite"),
    *get_args(DataCheck),
)
Allow = str | Collection[str]

# A model whose training videos were silent more often has learned to do without speech.
_RELIES_ON_SPEECH = 0.8


def allowed(names: Allow) -> frozenset[str]:
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Collection):
        raise InputError(f"allow is {names!r}, not a list of names")
    for name in map(str, names):
        if name not in CHECKS:
            raise InputError(f"there is no check {name} to allow. {suggest(name, CHECKS)}")
    return frozenset(names)


def refusal(check: str, cause: str) -> str:
    return (
        f"{cause}. To go on, give --allow {check}, or in Python or a request's params "
        f'allow=["{check}"].'
    )


def knows_speech(bundle: Bundle) -> bool:
    return bool(bundle.features.get("trained_with_speech", bundle.recipe.dataset.speech))


def needs_speech(bundle: Bundle) -> bool:
    return bundle.recipe.reads_speech and knows_speech(bundle)


def require_same_features(
    subject: str, described: Mapping[str, Any], trained: Mapping[str, Any], allow: Collection[str]
) -> None:
    """Compare what a card or a manifest says of features with the model's feature recipe."""
    if trained["normalized"]:
        # Such a model's frames are scaled as they are read.
        described = {**described, "normalized": None}
    if (found := differences(described, trained)) and "other_features" not in allow:
        raise InputError(refusal("other_features", f"{subject}: {'; '.join(found)}"))


def feature_mismatches(bundle: Bundle, video: Video) -> dict[str, str]:
    """What the frames themselves show, by the check's name."""
    trained, card = bundle.features, bundle.recipe.dataset
    if not video.features.any():
        is_usual = not card.has_features or "zero_features" in card.allow
        return {} if is_usual else {"zero_features": "the features are all zero"}
    if is_of_another_encoder(video.features, trained):
        cause = f"the features seem to be of another encoder than the model's, {trained['encoder']}"
        return {"other_features": cause}
    if not trained["normalized"] and has_unit_length(video.features):
        return {"other_features": "the frames have unit length, and the model's training ones not"}
    return {}


def speech_mismatches(bundle: Bundle, video: Video) -> dict[str, str]:
    trained, found = bundle.features, {}
    if not video.speech and trained.get("speech_share", 1) > _RELIES_ON_SPEECH:
        found["no_speech"] = (
            "the model was trained with speech and gets none. It takes subtitles, a card's "
            "speech or --speech whisper"
        )
    languages = trained.get("speech_languages", ())
    if language := other_language(video.speech, languages):
        found["speech_language"] = (
            f"the speech is in {language}, but the model was trained on {', '.join(languages)}"
        )
    return found


def cut_speech(bundle: Bundle, video: Video, share_read: float) -> dict[str, str]:
    # A model that lost as much of its training transcripts is used as it was trained.
    if speech_length(video) <= bundle.features.get("longest_speech", 0):
        return {}
    cause = f"the model has room for only the first {int(100 * share_read)}% of the transcript"
    return {"cut_speech": f"{cause}. It takes a shorter part of the video"}
