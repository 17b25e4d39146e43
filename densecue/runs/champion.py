"""Score finished models: on a split, and against the champion on videos that neither has seen."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from densecue.config.objective import objective_value, objective_weights
from densecue.data.extracted import differences
from densecue.data.shards import Shards
from densecue.inference.bundle import Bundle
from densecue.inference.inputs import needs_speech
from densecue.metrics import Scorer, choose_tokenizer
from densecue.metrics.mistakes import EventsByVideo

Videos = Mapping[str, Collection[str]]
"""Ids, by split."""


@dataclass(frozen=True)
class Verdict:
    wins: bool
    reason: str


def challenge(
    new: Bundle,
    holder: Bundle,
    label: str,
    shards: Shards,
    score: Callable[[Sequence[Path], Shards, Videos], list[float]],
) -> Verdict:
    """`label` names the holder, and `shards` are the new model's. `score` runs `objectives`."""
    holder = replace(holder, videos=holder.seen_in(shards.folder.parent))
    causes = differences(new.features, holder.features, f"{label} takes")
    if not causes and _see_videos_differently(new, holder):
        causes = [f"its features are not those that {label} has for the same videos"]
    if new.recipe.needs_segments != holder.recipe.needs_segments:
        causes.append(f"only one of it and {label} is given the true segments")
    if causes:
        return Verdict(False, f"{causes[0]}, so programs that use the champion could not use it")

    videos = _unseen_videos(new, holder, shards)
    if not (count := sum(map(len, videos.values()))):
        return Verdict(
            True, f"it is newer, and none of its held-out videos is new to both it and {label}"
        )
    ours, theirs = score([new.folder, holder.folder], shards, videos)
    validation = new.recipe.validation
    verb = "beats" if ours > theirs else "equals" if ours == theirs else "is below"
    reason = (
        f"its {validation.objective} of {ours:.2f} {verb} the {theirs:.2f} of {label} "
        f"on {count} held-out video{'s' * (count > 1)} "
        f"({' and '.join(videos)}, {validation.protocol} protocol)"
    )
    if ours == theirs:
        reason += ", and it is newer"
    if holder.videos is None:
        reason += f". As {label} does not record its training videos, it may have seen some"
    if needs_speech(new) and not needs_speech(holder):
        reason += f". Unlike {label}, it needs the videos' speech"
    return Verdict(ours >= theirs, reason)


def scored_predictions(
    bundles: Sequence[Path],
    shards: Shards,
    split: str,
    ids: Collection[str] | None = None,
    device: str = "cpu",
) -> list[tuple[dict[str, float], EventsByVideo]]:
    """Each model's scores and events on a split or on some of it, by the first one's protocol."""
    from densecue.inference import evaluation
    from densecue.inference.captioner import Captioner

    opened, files = list(map(Bundle.open, bundles)), shards.references(split)
    settings, tokenizer = opened[0].recipe.validation, choose_tokenizer(files)
    scored: list[tuple[dict[str, float], EventsByVideo]] = []
    metrics = settings.computed
    if ids is not None:
        files = [{id_: file[id_] for id_ in file if id_ in ids} for file in files]
        metrics = list(objective_weights(settings.objective))
    with Scorer(list(filter(None, files)), settings.protocol, metrics, tokenizer) as scorer:
        for bundle in opened:
            records = (r for r in shards.records(split) if ids is None or r[0].id in ids)
            events = evaluation.predict(Captioner(bundle, device), records)
            values = scorer.score(events).values
            scored.append(({name: v for name, v in values.items() if v is not None}, events))
    return scored


def objectives(
    bundles: Sequence[Path], shards: Shards, videos: Videos, device: str = "cpu"
) -> list[float]:
    """Each model's score on the videos, by the first model's objective."""
    objective = Bundle.open(bundles[0]).recipe.validation.objective
    scored = (scored_predictions(bundles, shards, *part, device) for part in videos.items())
    by_split = [[objective_value(objective, scores) for scores, _ in own] for own in scored]
    return list(np.average(by_split, axis=0, weights=list(map(len, videos.values()))).tolist())


def _unseen_videos(new: Bundle, holder: Bundle, shards: Shards) -> Videos:
    """The new model's held-out videos that neither trained on.

    A holder with no record is taken to have trained on all but the reporting split. The other
    choice, to let the newer win, would hand the alias to any quick try.
    """
    validation, videos = new.recipe.validation, dict[str, set[str]]()
    for split in dict.fromkeys((validation.selection_split, validation.split)):
        if holder.videos is None and split != validation.split:
            continue
        annotated = {id_ for file in shards.references(split) for id_ in file if file[id_]}
        for video, _ in shards.records(split):
            seen = (b.trained_on(video.id, video.duration, video.features) for b in (new, holder))
            if video.id in annotated and not any(seen):
                videos.setdefault(split, set()).add(video.id)
    return videos


def _see_videos_differently(new: Bundle, holder: Bundle) -> bool:
    """A card need not name its encoder, but the videos that two models share show a change."""
    if not (new.videos and holder.videos):
        return False
    theirs = {(mark.path, mark.duration): mark for mark in holder.videos.trained_on.marks}
    alike = [
        mark.resembles(theirs[mark.path, mark.duration])
        for mark in new.videos.trained_on.marks
        if (mark.path, mark.duration) in theirs
    ]
    return 2 * sum(alike) < len(alike)
