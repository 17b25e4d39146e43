"""Train a recipe on some seeds, and score each on the reporting split beside the baselines.

python benchmarks/quality.py framewise-auto dataset=captaincook dataset.root=DATA/captaincook

It runs the loop of `densecue train` on one thread, without Ray and MLflow.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import torch

from densecue import load
from densecue.config.catalog import parse_overrides
from densecue.data.prepare import prepare_shards
from densecue.data.profile import NewSentences, Profile, training_labels
from densecue.data.tuning import hold_out
from densecue.families import load_recipe, stages
from densecue.families.consensus import span_iou
from densecue.formats.predictions import write_predictions
from densecue.inference import evaluation
from densecue.inference.confidence import calibration_error
from densecue.metrics import Scorer
from densecue.report.repetition import repetition
from densecue.runs.baseline import baselines
from densecue.training.job import Job, bundle_folder, clear_run, finished_stage, record_stage
from densecue.training.loop import Loop
from densecue.training.preparation import prepare_examples, stage_key

CPU = torch.device("cpu")
SHORT_SECONDS = 15


def train(recipe, shards, output: Path) -> Path:
    """The bundle. Each stage is cached, so that a command which is repeated only scores."""
    chain = stages(recipe)
    start, key = chain[0].init_from and Path(chain[0].init_from), chain[0].init_from
    for stage in chain:
        key = stage_key(stage, shards, output, key)
        folder = output / "cache" / "stages" / key
        if not (bundle := finished_stage(folder)):
            examples = prepare_examples(stage, shards, output)
            loop = Loop(Job(stage, shards.folder, examples.folder, folder, start), CPU)
            for report in loop.epochs():
                print(f"epoch {report.epoch}:", json.dumps(report.losses | report.scores))
            record_stage(bundle := bundle_folder(folder, loop.history[-1].best_epoch))
            clear_run(folder, keep=bundle)
        start = bundle
    return start


def short_event_recall(predictions, references) -> float:
    hits = [
        any(span_iou(*np.array([[[e.start, e.end]], [[p.start, p.end]]])) >= 0.5 for p in found)
        for video, found in predictions.items()
        for e in references[video]
        if e.end - e.start < SHORT_SECONDS
    ]
    return statistics.fmean(hits or [0])


def run(recipe, shards, output: Path, metrics: list[str]) -> dict[str, float]:
    started, validation = time.process_time(), recipe.validation
    model = load(train(recipe, shards, output), device="cpu")
    print(f"{model.bundle.folder}, decoding: {model.bundle.recipe.decoding}")
    predictions = evaluation.predict(model, shards.records(validation.split))
    seconds, references = time.process_time() - started, shards.references(validation.split)
    write_predictions(output / f"{recipe.model_name}-{recipe.train.seed}.json", predictions)
    with Scorer(references, validation.protocol, metrics) as scorer:
        scores = scorer.score(predictions).values
    repeated = repetition(list(predictions.values()))
    return {
        **scores,
        "short_event_recall": short_event_recall(predictions, references[0]),
        "calibration_error": calibration_error(predictions, references),
        "new_sentences": NewSentences(training_labels(shards))(predictions),
        "repetition": repeated.rate,
        "events": repeated.events_per_video,
        "cpu_seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--metrics", nargs="+", default=["cider", "f1"])
    parser.add_argument("--output", type=Path, default=Path("runs"), help="keeps the models")
    args = parser.parse_intermixed_args()
    torch.set_num_threads(1)

    output, results = args.output.resolve(), []
    for seed in args.seeds:
        recipe = load_recipe(
            args.recipe,
            parse_overrides(args.settings),
            {"train.seed": seed},
            profile_of=lambda card: Profile.of(prepare_shards(card, output)),
        )
        shards = hold_out(prepare_shards(recipe.dataset, output), recipe.validation.tuning_share)
        results.append(run(recipe, shards, output, args.metrics))
        print(f"seed {seed}:", json.dumps(results[-1]), flush=True)
    print("mean:", json.dumps({k: statistics.fmean(r[k] for r in results) for k in results[0]}))
    found, split = baselines(shards, recipe), recipe.validation.split
    print("blind guess:", json.dumps(found["scores"][split]))
    print("linear probe:", json.dumps(found["probe"] and found["probe"][split]))


if __name__ == "__main__":
    main()
