"""Scenes that are long enough to describe, and the frames that stand for each."""

from itertools import pairwise

import numpy as np

from densecue.retrieval.scenes import adaptive_threshold, scene_starts
from densecue.retrieval.store import unit_length

# An adaptive threshold finds cuts even in the noise of a video where nothing moves.
_SMALLEST_CHANGE = 0.02


def find_scenes(features: np.ndarray, beta: float, fewest_frames: float) -> list[range]:
    if len(features) == 1:
        return [range(1)]
    threshold = max(adaptive_threshold(features, beta), _SMALLEST_CHANGE)
    edges = [*scene_starts(features, threshold), len(features)]
    while len(edges) > 2 and min(lengths := np.diff(edges)) < fewest_frames:
        # The shortest scene joins the neighbour that it is more like.
        scene = int(lengths.argmin())
        cuts = [cut for cut in (scene, scene + 1) if 0 < cut < len(edges) - 1]
        del edges[max(cuts, key=lambda cut: _likeness(features, *edges[cut - 1 : cut + 2]))]
    return [range(start, end) for start, end in pairwise(edges)]


def split_long(features: np.ndarray, scene: range, most_frames: float) -> list[range]:
    """Quick cuts all join one scene, and slow changes make no cut. One sentence serves neither."""
    if len(scene) <= max(1, most_frames):
        return [scene]
    sums = features[scene.start : scene.stop].cumsum(axis=0, dtype=np.float32)
    likeness = np.vecdot(unit_length(sums[:-1]), unit_length(sums[-1] - sums[:-1]))
    # Within the middle half, so that no part is a sliver.
    margin = len(likeness) // 4
    cut = margin + 1 + int(likeness[margin : len(likeness) - margin].argmin())
    halves = scene[:cut], scene[cut:]
    return [part for half in halves for part in split_long(features, half, most_frames)]


def _likeness(features: np.ndarray, start: int, cut: int, end: int) -> float:
    parts = (features[start:cut], features[cut:end])
    before, after = unit_length(np.stack([part.mean(axis=0, dtype=np.float32) for part in parts]))
    return float(before @ after)


def key_frames(features: np.ndarray, scene: range, count: int) -> list[int]:
    """The most typical frame of each of `count` equal parts of the scene."""
    chosen = []
    for part in np.array_split(np.array(scene), min(count, len(scene))):
        frames = unit_length(features[part].astype(np.float32))
        chosen.append(int(part[(frames @ frames.mean(axis=0)).argmax()]))
    return chosen
