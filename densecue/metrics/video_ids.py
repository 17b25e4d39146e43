"""Pair the videos of two files one to one, since no video may count twice in a score."""

from collections.abc import Collection

from densecue.errors import InputError
from densecue.identifiers import pair_ids


def match_ids(ids: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Map each of `ids` that has a counterpart in `known` to it. Exact matches win."""
    matches = {video_id: video_id for video_id in ids if video_id in known}
    if len(matches) == len(ids):
        return matches
    others = pair_ids([i for i in ids if i not in matches], [k for k in known if k not in matches])
    claimed: dict[str, str] = {}
    for video_id, known_id in others.items():
        if claimed.setdefault(known_id, video_id) != video_id:
            raise InputError(
                f"the ids {claimed[known_id]} and {video_id} both mean the video {known_id}"
            )
    return matches | others
