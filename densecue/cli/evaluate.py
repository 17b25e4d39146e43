"""`densecue evaluate`."""

from __future__ import annotations

import argparse
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from densecue import storage
from densecue.cli import arguments, batches, jobs
from densecue.cli.result import Result, table
from densecue.config.catalog import parse_overrides
from densecue.config.settings import lookup
from densecue.errors import DensecueError, InputError
from densecue.files import fingerprint, fingerprint_path
from densecue.plugins import in_metric_order, metric_problem
from densecue.schema import METRICS, Event, ScoringProtocol
from densecue.tracking.location import Location

if TYPE_CHECKING:
    from densecue.config.recipe import Recipe
    from densecue.data.shards import Shards
    from densecue.inference.captioner import Captioner
    from densecue.metrics import Scorer, Scores

logger = logging.getLogger(__name__)


EXAMPLES = """
densecue evaluate models:/mccl-youcook2@champion
densecue evaluate models:/mccl-youcook2/3 decoding.method=consensus --protocol vid2seq
densecue evaluate models:/mccl-youcook2@champion --videos test_ids.json --predictions test.json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a bundle folder, or a URI such as models:/NAME@champion")
    arguments.add_settings(parser, "dataset.root=FOLDER, dataset=CARD or decoding.method=consensus")
    add = parser.add_argument
    add("--split", help="default: the recipe's validation.split")
    add("--videos", metavar="FILE", help="predict a hidden test set, from its ids and durations")
    add("--protocol", choices=get_args(ScoringProtocol), help="default: the recipe's")
    arguments.add_tokenizer(parser)
    add("--metrics", nargs="+", metavar="NAME", help="default: ours, and any that the recipe adds")
    add("--predictions", type=Path, metavar="FILE", help="where to save the predictions")
    add(
        "--swap-features", action="store_true", help="also score with features swapped among videos"
    )
    add("--diagnostics", action="store_true", help="also report the family's own diagnostics")
    add("--no-baselines", dest="baselines", action="store_false", help="skip the two baselines")
    add("--no-log", dest="log", action="store_false", help="do not record it in MLflow")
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
    for problem in filter(None, map(metric_problem, args.metrics or ())):
        raise InputError(f"there is no {problem}")
    if args.videos and (args.split or args.swap_features or args.diagnostics):
        raise InputError(
            "--videos has no true events, so it takes no --split, --swap-features or --diagnostics"
        )

    from densecue.data.prepare import prepare_shards
    from densecue.formats.predictions import write_predictions
    from densecue.inference import evaluation
    from densecue.jobs import evaluate_job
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
    split = evaluate_job.HIDDEN_SPLIT if args.videos else args.split or recipe.validation.split
    whole_card = evaluate_job.changed_card(recipe.dataset, overrides)
    if args.videos:
        card = evaluate_job.hidden_card(whole_card, args.videos, output)
    else:
        card = evaluate_job.split_card(recipe.dataset, overrides, split)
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

    if args.videos:
        found = _repetition(predictions)
        data = {"dataset": card.name, "videos": len(predictions), "predictions": saved}
        return Result(data | found.data, f"{found.text}\nPredictions: {saved}")

    protocol = args.protocol or recipe.validation.protocol
    metrics = args.metrics or in_metric_order({*METRICS, *recipe.validation.computed})
    with Scorer(shards.references(split), protocol, metrics, args.tokenizer) as scorer:
        scores = scorer.score(predictions)
        sections = [_repetition(predictions)]
        if args.swap_features:
            sections.append(_swapped(captioner, shards, split, scorer, scores, args.windows))
    if args.diagnostics:
        sections.append(_diagnostics(captioner, shards, split))

    values = {name: value for name, value in scores.values.items() if value is not None}
    changes = {"split": split, "protocol": protocol, "metrics": list(values)}
    as_evaluated = recipe.model_copy(
        update={"dataset": card, "validation": recipe.validation.model_copy(update=changes)}
    )
    rivals = {}
    if args.baselines:
        rivals = evaluate_job.baseline_scores(as_evaluated, whole_card, output, args.tokenizer)
    sections.insert(0, _baselines(values, rivals, protocol))
    if args.log:
        sections.append(_record(args, as_evaluated, shards, {"reporting": values, **rivals}, path))

    data = {
        **scores.to_json(),
        "by_video": scores.by_video,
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
    texts = [f"{heading}\n{scores.format()}", *filter(None, (part.text for part in sections))]
    return Result(data, "\n\n".join([*texts, f"Predictions: {saved}"]))


def _baselines(
    scores: dict[str, float], rivals: dict[str, dict[str, float]], protocol: str
) -> Result:
    names = {"blind": "blind guess", "probe": "linear probe"}
    named = {names[who]: values for who, values in rivals.items()}
    text = jobs.score_table(protocol, "model", scores, named) if rivals else ""
    return Result({"baselines": rivals}, text)


def _record(
    args: argparse.Namespace,
    recipe: Recipe,
    shards: Shards,
    scores: dict[str, dict[str, float]],
    predictions: Path,
) -> Result:
    from densecue.tracking.evaluations import log_evaluation

    output = arguments.output_path(args)
    tags = {"tokenizer": args.tokenizer, "windows": str(args.windows).lower()}
    try:
        logged = log_evaluation(
            Location.of(output), args.model, recipe, shards, scores, predictions, tags
        )
    except (DensecueError, OSError) as error:
        logger.warning("Warning: the scores are not logged to MLflow: %s", error)
        return Result({"run_id": None}, "")
    return Result(logged, jobs.closing_line(output, logged["runs_url"]))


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
