"""Warn where a setting's limit costs more than a few of the training labels."""

from collections.abc import Mapping

from densecue.config.recipe import Recipe
from densecue.data.profile import training_labels
from densecue.data.shards import Shards
from densecue.families import get_family

_TOLERATED_SHARE = 0.03


def limit_warnings(recipe: Recipe, shards: Shards, counts: Mapping[str, int]) -> list[str]:
    """`counts` are those of the prepared examples."""
    limits = get_family(recipe.family).limits
    lost = {what: n for what in limits if (n := counts.get(f"{what} (training)"))}
    if not lost:
        return []
    videos = [events for _, events in training_labels(shards).values()]
    totals = {
        "videos": len(videos),
        "events": sum(map(len, videos)),
        "words": sum(len(event.sentence.split()) for events in videos for event in events),
    }
    return [
        f"Warning: {count} {what}, which is {share:.0%} of the training {limits[what].unit}. "
        f"{limits[what].remedy}, or set it to auto."
        for what, count in lost.items()
        if (share := count / totals[limits[what].unit]) > _TOLERATED_SHARE
    ]
