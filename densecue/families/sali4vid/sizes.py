"""The rules for Sali4Vid's `auto` settings. docs/auto.md gives their reasons."""

from __future__ import annotations

from typing import TYPE_CHECKING

from densecue.families.sizing import Sizes, frames_for_events, is_small, within

if TYPE_CHECKING:
    from densecue.data.profile import Profile

# T5's tokens for an English word, with room for the punctuation and the time tokens.
_TOKENS_IN_A_WORD = 1.5
# T5 spells other languages and signs in short tokens. Room that is not used costs nothing.
_BYTES_IN_A_TOKEN = 1.5


def size_from(profile: Profile, sizes: Sizes) -> None:
    frames = sizes.set("prepare.frames", frames_for_events(profile))
    sizes.set("prepare.text.time_bins", frames + 1)
    size, events = profile.caption_bytes_per_video.p99, profile.events_per_video.p99
    tokens = within(size / _BYTES_IN_A_TOKEN + 3 * events, 32, 1024, 16)
    sizes.set("model.decoding.max_tokens", sizes.set("prepare.max_target_tokens", tokens))
    spoken = _TOKENS_IN_A_WORD * profile.speech_words_per_video.p90
    sizes.set(
        "prepare.max_speech_tokens",
        within(spoken, 64, 1000, 8) if profile.videos_with_speech else 1,
    )
    width = sizes.set("model.temporal.width", 64 if is_small(profile) else 256)
    sizes.set("model.temporal.mlp_width", 2 * width)
    sizes.set("train.batch_size", within(24 * profile.videos / profile.events, 2, 16, 2))
    sizes.epochs(profile, steps=(100, 440), fewest=3, most=40)
    sizes.priors(profile, caption_prior=0.8)
