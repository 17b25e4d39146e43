"""What makes two commands the same job: everything that decides its results, and nothing else.

Settings at their defaults are left out, so a release that adds one changes no identity.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from densecue.config import catalog
from densecue.config.card import Card
from densecue.config.recipe import Recipe
from densecue.config.settings import flatten, lookup
from densecue.data import demo
from densecue.data.shards import Shards
from densecue.families import get_family, stages
from densecue.families.corpus import text_encoder_key
from densecue.files import fingerprint, fingerprint_path

# Starts the entries of an identity that belong to one space of several, or to an earlier stage.
_PART = re.compile(r"(?:[\w-]+'s )?(?:stage \d+'s )?")
# The cluster may change. Earlier stages count by their settings, wherever their recipes lie.
_LEFT_OUT = dict.fromkeys(("allow", "resources", "init_from", "init_settings"), True)
SUPPLIED = "the content of search.files."
"""Starts the entries of an identity that a grid may be given later."""
_SOURCE_TREE = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Request:
    """What a command asks for, which decides the job that it starts or continues."""

    name: str | None
    stem: str
    """That of the recipe's or the space's file."""
    identity: dict[str, Any]
    given: list[str] | None = None
    """The settings that the user gave. None if the file, too, is the user's."""


def given_settings(
    folder: catalog.Folder, name: str, settings: Mapping[str, Any]
) -> list[str] | None:
    """`Request.given`, for a recipe or a space."""
    if name.endswith((".yaml", ".yml")):
        return None
    is_shipped = catalog.find(folder, name).is_relative_to(_SOURCE_TREE)
    return list(flatten(settings)) if is_shipped else None


def _text_encoder(card: Card) -> str:
    """Generated word vectors count by the generator's settings, which the identity holds."""
    encoder = card.text_encoder
    reads_demo_words = encoder.kind == "word_vectors" and encoder.word_vectors == demo.WORD_VECTORS
    return "generated" if card.generator and reads_demo_words else text_encoder_key(card)


def run_identity(recipe: Recipe, shards: Shards) -> dict[str, Any]:
    chain = stages(recipe)
    identity: dict[str, Any] = {
        "the command": "train",
        "the data's fingerprint": shards.fingerprint,
        "the text encoder's fingerprint": _text_encoder(recipe.dataset),
    }
    if chain[0].init_from:
        identity["the content of init_from"] = fingerprint_path(Path(chain[0].init_from))
    for number, stage in enumerate(chain, 1):
        prefix = "" if stage is recipe else f"stage {number}'s "
        # The data counts by its content, so that it may move.
        of_card = True if prefix else {"allow", "root", "source"}
        left_out: dict[str, Any] = {**_LEFT_OUT, "dataset": of_card}
        settings = flatten(stage.model_dump(mode="json", exclude=left_out, exclude_defaults=True))
        for name, default in stage.FIRST_DEFAULTS.items():
            settings[name] = lookup(stage.to_json(), name)
            if settings[name] == default:
                del settings[name]
        identity |= {prefix + name: value for name, value in settings.items()}
        for path in get_family(stage.family).outside_files(stage.preparation()):
            identity[f"the content of {path}"] = fingerprint_path(path)
    return identity


def default_name(stem: str, identity: dict[str, Any]) -> str:
    """The same for the same command, so that repeating one continues it."""
    lasting = {k: v for k, v in identity.items() if not k.startswith(SUPPLIED)}
    return f"{stem}-{fingerprint(lasting)[:8]}"


def differences(stored: dict[str, Any], asked: dict[str, Any]) -> dict[str, str]:
    """A sentence for each entry in which two identities differ, by the entry's name."""
    # A grid's files may be supplied later.
    names = [name for name in stored | asked if name in stored or not name.startswith(SUPPLIED)]
    values = ((name, stored.get(name, "unset"), asked.get(name, "unset")) for name in names)
    return {name: f"{name} was {old}, and is now {new}" for name, old, new in values if old != new}


def without_new_parts(
    asked: dict[str, Any], stored: dict[str, Any], given: Sequence[str]
) -> dict[str, Any]:
    """A job goes on without the spaces and the stages that a shipped file has gained since."""
    if any(name.endswith(("init_from", "search.spaces")) for name in given):
        return asked
    parts = {name: _PART.findall(name)[0] for name in asked | stored}
    known = {parts[name] for name in stored}
    return {name: value for name, value in asked.items() if parts[name] in known}


def is_stored_setting(name: str, given: Sequence[str]) -> bool:
    """Whether an entry of an identity is a shipped file's setting, which a job can go on with.

    The others are the user's own settings, the content of files, and the settings of earlier
    stages, of which a job's state has too little.
    """
    if re.search(r"(^|'s )(the|stage) ", name):
        return False
    spellings = (name.rpartition("'s ")[2], name.replace("'s ", "."))
    return not any(f"{s}.".startswith(f"{setting}.") for s in spellings for setting in given)
