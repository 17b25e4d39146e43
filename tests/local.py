"""The product's own preparation and loop, run in this process instead of under Ray."""

import json
import os

import torch
from filelock import FileLock

from densecue.cli import main
from densecue.data.prepare import locate, prepare_shards
from densecue.data.profile import Profile
from densecue.data.seen import SeenVideos
from densecue.data.shards import Shards
from densecue.data.tuning import hold_out
from densecue.families import load_recipe
from densecue.families.network import collate
from densecue.inference.bundle import Bundle
from densecue.training.examples import Examples
from densecue.training.job import Job, bundle_folder
from densecue.training.loop import Loop
from densecue.training.preparation import prepare_examples

CPU = torch.device("cpu")
# Odd sizes, so that nothing divides evenly among batches or ranks.
SMALL_DEMO = {"dataset.generator.train_videos": 21, "dataset.generator.val_videos": 7}
# No test may hang on one seed's luck. A test's own `train.seed` wins over this one.
SEED = {"train.seed": int(seed)} if (seed := os.environ.get("DENSECUE_TEST_SEED")) else {}


def profiler(output):
    return lambda card: Profile.of(prepare_shards(card, output))


def make_job(recipe_name, output, settings=None, name="run", start=None):
    recipe = load_recipe(recipe_name, SEED, settings or {}, profile_of=profiler(output))
    recipe = recipe.model_copy(update={"dataset": locate(recipe.dataset, output)})
    shards = hold_out(prepare_shards(recipe.dataset, output), recipe.validation.tuning_share)
    examples = prepare_examples(recipe, shards, output)
    return Job(recipe, shards.folder, examples.folder, output / name, start)


def train(job):
    """The epochs' reports, and the folder of the best bundle."""
    reports = list(Loop(job, CPU).epochs())
    return reports, bundle_folder(job.folder, reports[-1].best_epoch)


def saved(job, weights, folder):
    """A bundle of these weights, with no training."""
    training, none = {"epoch": 1, "earlier_epochs": []}, SeenVideos()
    bundle = Bundle(folder, job.recipe, Shards.open(job.shards).feature_recipe, training, none)
    bundle.save(weights, Examples(job.examples).assets)
    return folder


def train_once(recipe_name, output):
    """As `train`, for a recipe as it stands. Other processes find it done, by its checkpoint."""
    with FileLock(output / f"{recipe_name}.lock"):
        job = make_job(recipe_name, output, name=recipe_name)
        loop = Loop(job, CPU)
        list(loop.epochs())
    return loop.history, bundle_folder(job.folder, loop.history[-1].best_epoch)


def batch_of(job, rows):
    """A batch of prepared rows, each seeded with its number."""
    batch = collate(list(Examples(job.examples).read(rows)), CPU)
    return {**batch, "seed": torch.tensor(list(rows))}


def densecue_json(capsys, *arguments):
    """Run a command in this process, and parse what it prints."""
    code = main([*map(str, arguments), "--json"])
    printed = capsys.readouterr()
    assert code == 0, printed.err
    return json.loads(printed.out)
