"""Recognise one video under the spellings `abc`, `v_abc` and `abc.mp4`."""

import re
from collections import defaultdict
from collections.abc import Collection

from densecue.errors import InputError

_EXTENSION = re.compile(r"\.(3gp|avi|flv|m4v|mkv|mov|mp4|mpe?g|ogv|ts|webm|wmv)\Z", re.IGNORECASE)


def match_ids(ids: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Map each of `ids` that has a counterpart in `known` to it, one to one. Exact matches win."""
    matches = {video_id: video_id for video_id in ids if video_id in known}
    free = defaultdict(list)
    for known_id in known:
        if known_id not in matches:
            free[_EXTENSION.sub("", known_id)].append(known_id)

    claimed: dict[str, str] = {}
    for video_id in ids:
        if video_id in matches:
            continue
        stem = _EXTENSION.sub("", video_id)
        # The prefix is added as well as removed: a YouTube id may itself begin with "v_".
        candidates = free[stem] or free[f"v_{stem}"] + free[stem.removeprefix("v_")]
        if len(candidates) > 1:
            raise InputError(f"the id {video_id} could mean {' or '.join(sorted(candidates))}")
        for known_id in candidates:
            if known_id in claimed:
                raise InputError(
                    f"the ids {claimed[known_id]} and {video_id} both mean the video {known_id}"
                )
            claimed[known_id] = video_id
            matches[video_id] = known_id
    return matches
