"""Predict a split, rank its videos, and have the family explain the best and the worst."""

import base64
import io
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from densecue.data.shards import Shards
from densecue.data.splits import training_events
from densecue.data.video_files import BadFileError, find_videos
from densecue.families import get_family
from densecue.families.interface import Panel, visible_video
from densecue.identifiers import IdIndex
from densecue.inference import evaluation
from densecue.inference.captioner import Captioner
from densecue.metrics import Scorer
from densecue.metrics.diagnosis import Diagnosis, diagnose
from densecue.metrics.scores import Comparison, compare
from densecue.report.repetition import Repetition, repetition
from densecue.schema import ALL_METRICS, JAVA_METRICS, Event, ScoringProtocol

logger = logging.getLogger(__name__)

_FEATURED = 5
_THUMBNAILS, _LONGEST_SIDE = 8, 192


@dataclass
class VideoReview:
    id: str
    references: list[Sequence[Event]]
    """Its events in each annotation file that lists it."""
    predicted: Sequence[Event]
    f1: float
    rouge_l: float
    duration: float = 0.0
    panels: list[Panel] = field(default_factory=list)
    thumbnails: list[str] = field(default_factory=list)
    other: Sequence[Event] | None = None
    """A second model's events."""

    @property
    def score(self) -> float:
        # Not CIDEr: its word weights come from the one video, so a perfect lone caption gets 0.
        return (self.f1 + self.rouge_l) / 2


@dataclass
class Review:
    split: str
    protocol: ScoringProtocol
    tokenizer: str
    scores: dict[str, float | None]
    """Of these predictions, without the metrics that need Java."""
    videos: list[VideoReview]
    """Best first."""
    predicted: Repetition
    true: Repetition
    diagnosis: Diagnosis
    is_chosen: bool = True
    """Whether any score chose the model. Otherwise it is the last epoch."""
    other: str = ""
    """The name of a second model, whose scores on these videos `comparison` has."""
    comparison: Comparison | None = None

    @property
    def best(self) -> list[VideoReview]:
        return self.videos[: min(_FEATURED, (len(self.videos) + 1) // 2)]

    @property
    def worst(self) -> list[VideoReview]:
        return self.videos[len(self.best) :][::-1][:_FEATURED]


def review_split(
    captioner: Captioner, shards: Shards, split: str, is_new: Callable[[str], bool] | None = None
) -> Review:
    """`is_new` says whether no training video has a caption."""
    recipe = captioner.bundle.recipe
    logger.info("Predicting %d videos of %s", shards.split(split)["videos"], split)
    predictions = evaluation.predict(captioner, shards.records(split))
    protocol = recipe.validation.protocol
    review = review_predictions(predictions, shards.references(split), split, protocol, is_new)

    family = get_family(recipe.family)
    explain = family.explainer(recipe.preparation(), captioner.bundle.assets, captioner.network)
    by_id = {video.id: video for video in review.videos}
    featured = {video.id for video in (*review.best, *review.worst)}
    # A second pass, so that no more than a shard of features is ever held.
    for video, events in shards.records(split):
        by_id[video.id].duration = video.duration
        if video.id in featured:
            seen = visible_video(captioner.scaled(video), events, recipe.needs_segments)
            by_id[video.id].panels = explain(seen, training_events(events, video.duration))
    review.is_chosen = recipe.validation.selects
    return review


def add_other_model(review: Review, name: str, other: Captioner, shards: Shards) -> None:
    """Give the review a second model's events, and the difference between the two models."""
    logger.info("Predicting them with %s", name)
    theirs = evaluation.predict(other, shards.records(review.split))
    for video in review.videos:
        video.other = theirs[video.id]
    scorer = Scorer(shards.references(review.split), review.protocol, list(review.scores))
    ours = scorer.score({video.id: video.predicted for video in review.videos})
    review.other, review.comparison = name, compare(ours, scorer.score(theirs))


def review_predictions(
    predictions: Mapping[str, Sequence[Event]],
    references: Sequence[Mapping[str, Sequence[Event]]],
    split: str,
    protocol: ScoringProtocol,
    is_new: Callable[[str], bool] | None = None,
) -> Review:
    metrics = [name for name in ALL_METRICS if name not in JAVA_METRICS]
    scores = Scorer(references, protocol, metrics).score(predictions)
    videos, by_video = [], scores.by_video
    for id_, predicted in predictions.items():
        own, values = [file[id_] for file in references if id_ in file], by_video.get(id_, {})
        f1, rouge_l = (values.get(name) or 0 for name in ("f1", "rouge_l"))
        videos.append(VideoReview(id_, own, predicted, f1, rouge_l))
    return Review(
        split,
        protocol,
        scores.tokenizer,
        scores.values,
        sorted(videos, key=lambda video: (-video.score, video.id)),
        predicted=repetition([video.predicted for video in videos]),
        true=repetition([video.references[0] for video in videos]),
        diagnosis=diagnose(predictions, references, protocol, is_new),
    )


def add_thumbnails(videos: Sequence[VideoReview], folder: Path) -> None:
    """A strip of small frames for each video whose file is in the folder. The page holds them."""
    from densecue.video.frames import frames_at

    files = find_videos(folder)
    ids = IdIndex(files)
    for video in videos:
        if not (name := ids.match(video.id)):
            continue
        times = [(n + 0.5) * video.duration / _THUMBNAILS for n in range(_THUMBNAILS)]
        try:
            for frame in list(frames_at(files[name].path, times, _LONGEST_SIDE)):
                frame.save(content := io.BytesIO(), "JPEG", quality=70)
                encoded = base64.b64encode(content.getvalue()).decode()
                video.thumbnails.append(f"data:image/jpeg;base64,{encoded}")
        except BadFileError as error:
            logger.warning("Warning: %s gets no thumbnails: %s", video.id, error)
