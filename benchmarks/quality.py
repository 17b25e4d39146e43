"""Train a recipe on some seeds, and score each on the reporting split beside the baselines.

python benchmarks/quality.py framewise-auto dataset=captaincook dataset.root=DATA/captaincook

It runs the loop of `densecue train` on one thread, without Ray and MLflow.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch

from densecue import load
from densecue.config.catalog import parse_overrides
from densecue.data.prepare import prepare_shards
from densecue.data.profile import Profile
from densecue.data.tuning import hold_out
from densecue.families import load_recipe
from densecue.inference import evaluation
from densecue.metrics import Scorer
from densecue.report.repetition import repetition
from densecue.runs.baseline import baselines
from densecue.training.job import Job, bundle_folder
from densecue.training.loop import Loop
from densecue.training.preparation import prepare_examples


def run(job: Job, shards) -> dict[str, float]:
    started, validation = time.process_time(), job.recipe.validation
    *_, last = Loop(job, torch.device("cpu")).epochs()
    model = load(bundle_folder(job.folder, last.best_epoch), device="cpu")
    print(f"epoch {last.best_epoch}, decoding: {model.bundle.recipe.decoding}")
    predictions = evaluation.predict(model, shards.records(validation.split))
    with Scorer(
        shards.references(validation.split), validation.protocol, ["cider", "f1"]
    ) as scorer:
        scores = scorer.score(predictions).values
    repeated = repetition(list(predictions.values()))
    return {
        **scores,
        "repetition": repeated.rate,
        "events": repeated.events_per_video,
        "cpu_seconds": time.process_time() - started,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("runs"), help="for the caches")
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
        examples = prepare_examples(recipe, shards, output)
        with tempfile.TemporaryDirectory(dir=output) as folder:
            results.append(run(Job(recipe, shards.folder, examples.folder, Path(folder)), shards))
        print(f"seed {seed}:", json.dumps(results[-1]), flush=True)
    print("mean:", json.dumps({k: statistics.fmean(r[k] for r in results) for k in results[0]}))
    found, split = baselines(shards, recipe), recipe.validation.split
    print("blind guess:", json.dumps(found["scores"][split]))
    print("linear probe:", json.dumps(found["probe"] and found["probe"][split]))


if __name__ == "__main__":
    main()
