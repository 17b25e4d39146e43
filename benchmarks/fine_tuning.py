"""Fine-tune on some of a data set's activities from a model of the others, and train from scratch.

python benchmarks/fine_tuning.py framewise-auto DATA/captaincook

CaptainCook4D's ids start with the number of the dish. Every third dish goes to the new part.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

import torch
from quality import run

from densecue.data.prepare import prepare_shards
from densecue.data.profile import Profile
from densecue.data.tuning import hold_out
from densecue.families import load_recipe
from densecue.jobs.starts import fit_to_start
from densecue.training.job import Job, bundle_folder
from densecue.training.loop import build_network
from densecue.training.preparation import prepare_examples


def write_parts(root: Path, folder: Path) -> None:
    splits = {name: json.loads((root / f"{name}.json").read_text()) for name in ("train", "val")}
    dishes = sorted({int(id_.partition("_")[0]) for id_ in splits["train"]})
    sentences = {}
    for part in ("old", "new"):
        for name, videos in splits.items():
            kept = {
                id_: video
                for id_, video in videos.items()
                if (int(id_.partition("_")[0]) in dishes[::3]) == (part == "new")
            }
            (folder / f"{part}-{name}.json").write_text(json.dumps(kept))
            sentences[part, name] = {s for video in kept.values() for s in video["sentences"]}
            print(f"{part} {name}: {len(kept)} videos, {len(sentences[part, name])} sentences")
    print(len(sentences["new", "train"] - sentences["old", "train"]), "sentences are new")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    parser.add_argument("root", type=Path)
    parser.add_argument("--steps", type=float, default=0.5, help="a share of the recipe's own")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch)
        write_parts(args.root, output)

        def job_on(part: str, name: str, settings: dict):
            splits = {split: str(output / f"{part}-{split}.json") for split in ("train", "val")}
            recipe = load_recipe(
                args.recipe,
                {
                    "dataset": "captaincook",
                    "dataset.root": str(args.root),
                    "dataset.splits": splits,
                },
                settings,
                profile_of=lambda card: Profile.of(prepare_shards(card, output)),
                fit_to_start=partial(fit_to_start, output),
            )
            shards = hold_out(
                prepare_shards(recipe.dataset, output), recipe.validation.tuning_share
            )
            examples = prepare_examples(recipe, shards, output)
            start = Path(recipe.init_from) if recipe.init_from else None
            return Job(recipe, shards.folder, examples.folder, output / name, start), shards

        def shortened(part: str) -> dict:
            epochs = round(args.steps * job_on(part, "sized", {})[0].recipe.train.epochs)
            return {"train.epochs": epochs, "validation.every": epochs}

        old, shards = job_on("old", "old", shortened("old"))
        print(f"old, {old.recipe.train.epochs} epochs:", run(old, shards), flush=True)
        start = {"init_from": str(bundle_folder(old.folder, old.recipe.train.epochs))}
        for name, settings in {"fine-tuned": start, "from scratch": {}}.items():
            job, shards = job_on("new", name, shortened("new") | settings)
            build_network(job, print)
            train = job.recipe.train
            print(f"{name}, {train.epochs} epochs in batches of {train.batch_size}:", end=" ")
            print(run(job, shards), flush=True)


if __name__ == "__main__":
    main()
