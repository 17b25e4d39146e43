"""`evaluate`: predict a split with a model, and score it beside the baselines."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from densecue import storage
from densecue.config.card import TRAIN_SPLIT, Card, DataCheck, card_values
from densecue.config.file_format import AS_FOUND
from densecue.config.recipe import PredictionPrecision, Recipe
from densecue.config.settings import lookup, merge
from densecue.data.prepare import prepare_shards
from densecue.data.profile import NewSentences, training_labels
from densecue.data.shards import Shards
from densecue.data.tuning import hold_out
from densecue.data.video_files import Written, require_replaceable
from densecue.errors import Allow, DensecueError, InputError, suggest
from densecue.files import fingerprint, fingerprint_path, user_path, write_json
from densecue.formats.annotations import annotations_to_json, path_and_subset
from densecue.formats.listings import read_video_list
from densecue.formats.predictions import write_predictions
from densecue.inference.bundle import Bundle
from densecue.inference.inputs import allowed, require_same_features
from densecue.jobs import AnyPath, Result, texts
from densecue.plugins import in_metric_order, metric_problem
from densecue.report.repetition import repetition
from densecue.runs.summary import baseline_scores
from densecue.schema import ALL_METRICS, Annotation, ScoringProtocol, ScoringTokenizer
from densecue.tracking.fetching import opened_bundle
from densecue.tracking.location import Location

logger = logging.getLogger(__name__)

_HIDDEN_SPLIT = "test"


def evaluate(
    model: str,
    settings: Mapping[str, Any] | None = None,
    *,
    split: str | None = None,
    videos: AnyPath | None = None,
    protocol: ScoringProtocol | None = None,
    metrics: Sequence[str] | None = None,
    tokenizer: ScoringTokenizer = "auto",
    predictions: AnyPath | None = None,
    swap_features: bool = False,
    diagnostics: bool = False,
    baselines: bool = True,
    log: bool = True,
    windows: bool = True,
    allow: Allow = (),
    device: str | None = None,
    precision: str | None = None,
    output: AnyPath = "runs",
) -> Result:
    """`settings` change the card or the decoding. `videos` lists a hidden test set."""
    given, allow = settings or {}, allowed(allow)
    overrides = {key: value for key, value in given.items() if key.partition(".")[0] == "dataset"}
    decoding = {key: value for key, value in given.items() if key not in overrides}
    _check_request(overrides, metrics or (), protocol, tokenizer, precision)
    if videos and (split or swap_features or diagnostics):
        raise InputError(
            "--videos has no true events, so it takes no --split, --swap-features or --diagnostics"
        )
    chosen = user_path(predictions) if predictions else None
    if chosen and chosen.is_dir():
        raise InputError(f"--predictions {chosen} is a folder")
    if chosen and "overwrite" not in allow:
        require_replaceable([chosen], "--predictions")

    from densecue.inference import evaluation
    from densecue.inference.captioner import Captioner
    from densecue.inference.confidence import calibration_error
    from densecue.metrics import Scorer
    from densecue.metrics.diagnosis import diagnose
    from densecue.metrics.mistakes import require_real_references

    home = storage.output_folder(output)
    with opened_bundle(model, home) as bundle:
        captioner = Captioner(bundle.with_decoding(decoding), device, precision)
        recipe = captioner.bundle.recipe
        whole_card = changed_card(recipe.dataset, overrides, allow)
        split = _HIDDEN_SPLIT if videos else split or recipe.validation.split
        card = _hidden_card(whole_card, videos, home) if videos else split_card(whole_card, split)
        require_same_features(card.name, card.features.to_json(), bundle.features, allow)
        shards = prepare_shards(card, home)
        allow |= allowed_on_own_data(bundle, overrides)
        evaluation.require_suitable(captioner, shards, split, allow, windows)
        protocol = protocol or recipe.validation.protocol
        metrics = metrics or in_metric_order({*ALL_METRICS, *recipe.validation.computed})
        if not videos:
            references = shards.references(split)
            require_real_references(f"{split} of {card.name}", references, metrics, allow)
            seen = evaluation.require_unseen(captioner, shards, split, allow, home)

        logger.info("Predicting %d videos of %s", shards.split(split)["videos"], split)
        events = evaluation.predict(captioner, shards.records(split), windows)
        parts = [fingerprint_path(bundle.folder), shards.fingerprint, decoding, windows, precision]
        name = f"{recipe.model_name}-{split}-{fingerprint(parts)[:8]}.json"
        path = chosen or home / "evaluations" / name
        written = Written(path.parent)
        path = path if "overwrite" in allow else written.free_name(path)
        with written.writing(path) as scratch:
            write_predictions(scratch, events)
        storage.publish(path)
        logger.info("Saved the predictions to %s", path)
        summary: dict[str, Any] = {
            "dataset": card.name,
            "predictions": storage.address(path),
            "repetition": asdict(repetition(list(events.values()))),
        }
        if videos:
            return Result(summary | {"videos": len(events)}, texts.evaluation(summary, {}, home))

        with Scorer(references, protocol, metrics, tokenizer) as scorer:
            scores = scorer.score(events)
            if swap_features:
                swapped = evaluation.swap_features(shards.records(split))
                found = evaluation.predict(captioner, swapped, windows)
                summary["swapped"] = scorer.score(found).to_json()
                loss = evaluation.caption_loss_gap(captioner, shards, split)
                summary["caption_loss"] = asdict(loss)
        if recipe.decoding.calibration:
            summary["calibration_error"] = calibration_error(events, references)
        if diagnostics:
            summary["diagnostics"] = evaluation.diagnostics(captioner, shards.records(split))

    values = {name: value for name, value in scores.values.items() if value is not None}
    changes = {"split": split, "protocol": protocol, "metrics": list(values)}
    as_evaluated = recipe.model_copy(
        update={"dataset": card, "validation": recipe.validation.model_copy(update=changes)}
    )
    to_beat = {}
    training = training_shards(recipe, whole_card, home) if baselines or diagnostics else None
    novelty = training and NewSentences(training_labels(training))
    if baselines and training and novelty:
        to_beat = _baseline_scores(as_evaluated, whole_card, training, tokenizer)
        summary["new_sentences"] = novelty(events)
    if diagnostics:
        is_new = novelty.is_new if novelty else None
        summary["errors"] = asdict(diagnose(events, references, protocol, is_new, tokenizer))
    if log:
        from densecue.tracking.tracker import log_evaluation

        tags = {"tokenizer": scores.tokenizer, "windows": str(windows).lower()}
        tags["trained_on"] = "unknown" if seen.trained_on is None else str(seen.trained_on)
        earned = {"reporting": values, **to_beat}
        try:
            location = Location.of(home)
            summary |= log_evaluation(location, model, as_evaluated, shards, earned, path, tags)
        except (DensecueError, OSError) as error:
            logger.warning("Warning: the scores are not logged to MLflow: %s", error)
            summary["run_id"] = None
    summary |= {
        "by_video": scores.by_video,
        "synthetic": card.synthetic,
        "split": split,
        "true_segments": recipe.needs_segments,
        "windows": windows,
        "decoding": {name: lookup(recipe.to_json(), name) for name in recipe.DECODING},
        "baselines": to_beat,
        **asdict(seen),
    }
    segments = ", GIVEN THE TRUE SEGMENTS" if recipe.needs_segments else ""
    remark = f" The model {seen.remark}." if seen.remark else ""
    heading = f"{recipe.family} on {split} of {card.label}{segments}.{remark}"
    summary = scores.to_json() | summary
    text = f"{heading}\n{scores.format()}\n\n{texts.evaluation(summary, values, home)}"
    return Result(summary, text)


def _check_request(
    overrides: Mapping[str, Any],
    metrics: Sequence[str],
    protocol: str | None,
    tokenizer: str,
    precision: str | None,
) -> None:
    from densecue.metrics.tokenizers import jar_command

    for key in overrides:
        if key.startswith("dataset.text_encoder"):
            raise InputError(f"{key} is fixed by the model")
    for problem in filter(None, map(metric_problem, metrics)):
        raise InputError(f"there is no {problem}")
    for name, value, choices in [
        ("protocol", protocol, get_args(ScoringProtocol)),
        ("tokenizer", tokenizer, get_args(ScoringTokenizer)),
        ("precision", precision, get_args(PredictionPrecision)),
    ]:
        if value not in (None, *choices):
            raise InputError(f"there is no {name} {value}. {suggest(str(value), choices)}")
    if tokenizer == "stanford":
        jar_command()  # Without Java, fail before the predictions are made.


def allowed_on_own_data(bundle: Bundle, overrides: Mapping[str, Any]) -> set[str]:
    """On its own data set, wherever that now lies, a model is scored as its job scored it."""
    if "imported_from" in bundle.training or set(overrides) - {"dataset.root"}:
        return set()
    # Its recipe set the room for speech with these transcripts in view.
    card, checks = bundle.recipe.dataset, {"cut_speech"}
    if card.speech:
        checks.add("no_speech")
    if "seen_videos" in bundle.recipe.allow:
        checks.add("seen_videos")
    return checks | set(card.allow)


def changed_card(trained_on: Card, overrides: Mapping[str, Any], allow: Collection[str]) -> Card:
    name = overrides.get("dataset")
    values = card_values(name, {}) if isinstance(name, str) else trained_on.to_json()
    changes = {k: v for k, v in overrides.items() if k != "dataset" or isinstance(v, dict)}
    card = Card.parse(merge({"dataset": values}, changes)["dataset"], "card", prefix="dataset.")
    checks = [check for check in get_args(DataCheck) if check in allow or check in card.allow]
    return card.model_copy(update={"allow": checks})


def split_card(card: Card, split: str) -> Card:
    """The card with this split alone, so that the training data need not be at hand."""
    if split not in card.splits:
        raise InputError(f"there is no split {split}. {suggest(split, list(card.splits))}")
    return card.model_copy(update={"splits": {split: card.splits[split]}})


def _hidden_card(card: Card, video_list: AnyPath, output: Path) -> Card:
    """The card with one split, of the listed videos, which have no events."""
    videos = read_video_list(*path_and_subset(user_path(video_list)))
    content = annotations_to_json({id_: Annotation(d, ()) for id_, d in videos.items()})
    path = output / "cache" / "video_lists" / f"{fingerprint(content)}.json"
    write_json(path, content)
    splits = {_HIDDEN_SPLIT: [str(path)]}
    return card.model_copy(update={"splits": splits, "annotation_format": AS_FOUND})


def training_shards(recipe: Recipe, card: Card, output: Path) -> Shards | None:
    """With the training split that the model had, if the card's is at hand."""
    try:
        if TRAIN_SPLIT not in card.splits:
            raise InputError(f"{card.name} has no split {TRAIN_SPLIT}")
        return hold_out(prepare_shards(card, output), recipe.validation.tuning_share)
    except InputError as error:
        reason = str(error).partition("\n")[0]
        logger.info("What needs the training split is left out: %s", reason)
        return None


def _baseline_scores(
    recipe: Recipe, card: Card, shards: Shards, tokenizer: ScoringTokenizer
) -> dict[str, dict[str, float]]:
    """Of the blind guess and the linear probe on `validation.split`."""
    from densecue.runs.baseline import baselines

    validation = recipe.validation.model_copy(update={"tuning_share": 0.0})
    recipe = recipe.model_copy(update={"dataset": card, "validation": validation})
    return baseline_scores(baselines(shards, recipe, tokenizer), validation.split)
