"""The winning settings as a recipe that trains on all of the training data."""

import shlex
from pathlib import Path

import yaml

from densecue import storage
from densecue.config.recipe import Recipe
from densecue.config.settings import merge
from densecue.families import stages

_FOLDER, _RECIPE = "winner", "winner.yaml"


def write_winner(
    recipe: Recipe, epochs: list[int], search_folder: Path
) -> tuple[Path, dict[str, str]]:
    """`epochs` has each stage's best. Returns the folder, and the recipe with its command."""
    folder = search_folder / _FOLDER
    path, output = storage.address(folder / _RECIPE), storage.address(search_folder.parent)
    command = shlex.join(["densecue", "train", path, "--output", output])
    chain = stages(recipe)
    start = chain[0].init_from
    for number, (stage, epoch) in enumerate(zip(chain, epochs, strict=True), 1):
        # With the epoch fixed, the reporting split chooses nothing in the new run either.
        changes = {"validation.tuning_share": 0.0, "train.stop_after": epoch, "init_from": start}
        changes["train.patience"] = None
        settings = merge(stage.to_json(), changes)
        del settings["init_settings"], settings["dataset"]["source"]
        if stage.dataset.generator:
            del settings["dataset"]["root"]
        # Each stage is written out, so that the folder needs no other recipe.
        start = _RECIPE if stage is recipe else f"stage{number}.yaml"
        heading = f"# {command}\n# The winner of {search_folder.name}.\n"
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        storage.write(folder / start, heading + text)
    storage.publish(folder)
    return folder, {"recipe": path, "command": command}
