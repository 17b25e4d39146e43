"""`densecue evaluate`."""

from __future__ import annotations

import argparse
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from densecue import storage
from densecue.cli import arguments, batches
from densecue.cli.result import Result, table
from densecue.config.card import Card, card_values
from densecue.config.catalog import parse_overrides
from densecue.config.settings import lookup, merge
from densecue.errors import InputError, suggest
from densecue.files import fingerprint, fingerprint_path
from densecue.schema import METRICS, Event, ScoringProtocol

if TYPE_CHECKING:
    from densecue.data.shards import Shards
    from densecue.inference.captioner import Captioner
    from densecue.metrics import Scorer, Scores

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a bundle folder, or a URI such as models:/NAME@champion")
    arguments.add_settings(parser, "dataset.root=FOLDER, dataset=CARD or decoding.method=consensus")
    add = parser.add_argument
    add("--split", help="default: the recipe's validation.split")
    add("--protocol", choices=get_args(ScoringProtocol), help="default: the recipe's")
    arguments.add_tokenizer(parser)
    add("--metrics", nargs="+", choices=METRICS, default=METRICS, metavar="NAME")
    add("--predictions", type=Path, metavar="FILE", help="where to save the predictions")
    add(
        "--swap-features", action="store_true", help="also score with features swapped among videos"
    )
    add("--diagnostics", action="store_true", help="also report the family's own diagnostics")
    batches.add_windows(parser)
    add("--device", help="default: cuda if there is one, else cpu")
    arguments.add_precision(parser)
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    given = parse_overrides(args.settings)
    overrides = {key: value for key, value in given.items() if key.partition(".")[0] == "dataset"}
    decoding = {key: value for key, value in given.items() if key not in overrides}
    for key in overrides:
        if key.startswith("dataset.text_encoder"):
            raise InputError(f"{key} is fixed by the model")

    from densecue.data.prepare import prepare_shards
    from densecue.formats.predictions import write_predictions
    from densecue.inference import evaluation
    from densecue.metrics import Scorer
    from densecue.metrics.stanford import jar_command
    from densecue.models import load

    if args.tokenizer == "stanford":
        jar_command()  # Without Java, fail before the predictions are made.
    output = arguments.output_folder(args)
    captioner = load(
        args.model, output=output, device=args.device, settings=decoding, precision=args.precision
    )
    recipe = captioner.bundle.recipe
    split = args.split or recipe.validation.split
    card = split_card(recipe.dataset, overrides, split)
    shards = prepare_shards(card, output)
    evaluation.require_matching_features(captioner, shards)
    logger.info("Predicting %d videos of %s", shards.split(split)["videos"], split)
    predictions = evaluation.predict(captioner, shards.records(split), args.windows)

    parts = [fingerprint_path(captioner.bundle.folder), shards.fingerprint]
    key = fingerprint([*parts, decoding] if decoding else parts)[:8]
    key += "" if args.windows else "-whole"
    key += f"-{args.precision}" if args.precision else ""
    path = args.predictions or output / "evaluations" / f"{recipe.model_name}-{split}-{key}.json"
    write_predictions(path, predictions)
    storage.publish(path)
    saved = storage.address(path)
    logger.info("Saved the predictions to %s", saved)
    for what, count in (+captioner.preparer.tally).items():
        logger.info("%d %s", count, what)

    protocol = args.protocol or recipe.validation.protocol
    with Scorer(shards.references(split), protocol, args.metrics, args.tokenizer) as scorer:
        scores = scorer.score(predictions)
        sections = [_repetition(predictions)]
        if args.swap_features:
            sections.append(_swapped(captioner, shards, split, scorer, scores, args.windows))
    if args.diagnostics:
        sections.append(_diagnostics(captioner, shards, split))

    data = {
        **scores.to_json(),
        "dataset": card.name,
        "synthetic": card.synthetic,
        "split": split,
        "true_segments": recipe.needs_segments,
        "windows": args.windows,
        "decoding": {name: lookup(recipe.to_json(), name) for name in recipe.DECODING},
        "predictions": saved,
        **{name: value for section in sections for name, value in section.data.items()},
    }
    segments = ", GIVEN THE TRUE SEGMENTS" if recipe.needs_segments else ""
    heading = f"{recipe.family} on {split} of {card.label}{segments}."
    texts = [f"{heading}\n{scores.format()}", *(section.text for section in sections)]
    return Result(data, "\n\n".join([*texts, f"Predictions: {saved}"]))


def split_card(trained_on: Card, overrides: dict[str, Any], split: str) -> Card:
    """The card with this split alone, so that the training data need not be at hand."""
    name = overrides.get("dataset")
    values = card_values(name, {}) if isinstance(name, str) else trained_on.to_json()
    changes = {k: v for k, v in overrides.items() if k != "dataset" or isinstance(v, dict)}
    card = Card.parse(merge({"dataset": values}, changes)["dataset"], "card", prefix="dataset.")
    if split not in card.splits:
        raise InputError(f"there is no split {split}. {suggest(split, list(card.splits))}")
    return card.model_copy(update={"splits": {split: card.splits[split]}})


def _repetition(predictions: dict[str, list[Event]]) -> Result:
    from densecue.report.repetition import repetition

    found = repetition(list(predictions.values()))
    text = (
        f"{found.events_per_video:.1f} events a video, with {found.distinct} different captions. "
        f"{found.rate:.0%} of the events repeat a caption of their video."
    )
    return Result({"repetition": asdict(found)}, text)


def _swapped(
    captioner: Captioner, shards: Shards, split: str, scorer: Scorer, true: Scores, windows: bool
) -> Result:
    from densecue.inference import evaluation

    loss = evaluation.caption_loss_gap(captioner, shards, split)
    records = evaluation.swap_features(shards.records(split))
    swapped = scorer.score(evaluation.predict(captioner, records, windows))
    rows = [
        [name, f"{value:.2f}", f"{swapped.values[name]:.2f}"]
        for name, value in true.values.items()
        if value is not None
    ]
    rows.append(["caption loss", f"{loss.true:.3f}", f"{loss.swapped:.3f}"])
    text = (
        f"{table([true.protocol, 'true features', 'swapped features'], rows)}\n"
        f"Swapping changes the caption loss by {loss.gap:+.3f} (95% paired bootstrap over "
        f"{loss.videos} videos: {loss.interval[0]:+.3f} to {loss.interval[1]:+.3f})."
    )
    return Result({"swapped": swapped.to_json(), "caption_loss": asdict(loss)}, text)


def _diagnostics(captioner: Captioner, shards: Shards, split: str) -> Result:
    from densecue.inference import evaluation

    values = evaluation.diagnostics(captioner, shards.records(split))
    rows = [[name, f"{value:.4g}"] for name, value in values.items()]
    text = table(["diagnostic", "mean"], rows) if rows else "This model has no diagnostics."
    return Result({"diagnostics": values}, text)
