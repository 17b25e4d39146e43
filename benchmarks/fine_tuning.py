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
from quality import run, train

from densecue.data.prepare import prepare_shards
from densecue.data.profile import Profile
from densecue.data.tuning import hold_out
from densecue.families import load_recipe
from densecue.jobs.starts import fit_to_start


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
    parser.add_argument(
        "--unseen", action="store_true", help="only score the old dishes' model on the new ones"
    )
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch)
        write_parts(args.root, output)

        def sized(trained: str, scored: str, settings: dict):
            splits = {
                "train": f"{output}/{trained}-train.json",
                "val": f"{output}/{scored}-val.json",
            }
            data = {
                "dataset": "captaincook",
                "dataset.root": str(args.root),
                "dataset.splits": splits,
            }
            recipe = load_recipe(
                args.recipe,
                data | {"validation.every": 1000},
                settings,
                profile_of=lambda card: Profile.of(prepare_shards(card, output)),
                fit_to_start=partial(fit_to_start, output),
            )
            whole = prepare_shards(recipe.dataset, output)
            return recipe, hold_out(whole, recipe.validation.tuning_share), output

        def shortened(part: str, settings: dict):
            epochs = max(1, round(args.steps * sized(part, part, {})[0].train.epochs))
            return sized(part, part, {"train.epochs": epochs} | settings)

        if args.unseen:
            print(run(*sized("old", "new", {}), ["cider", "f1"]))
            return
        start = {"init_from": str(train(*shortened("old", {})))}
        for name, settings in {"fine-tuned": start, "from scratch": {}}.items():
            print(f"{name}:", run(*shortened("new", settings), ["cider", "f1"]), flush=True)


if __name__ == "__main__":
    main()
