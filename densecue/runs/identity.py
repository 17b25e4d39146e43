"""What makes two commands the same job: everything that decides its results, and nothing else.

Settings at their defaults are left out, so that a release which adds one changes no identity.
"""

from pathlib import Path
from typing import Any

from densecue.config.card import Card
from densecue.config.recipe import Recipe
from densecue.config.settings import flatten
from densecue.data import demo
from densecue.data.shards import Shards
from densecue.errors import raise_problems
from densecue.families import get_family, stages
from densecue.families.corpus import text_encoder_key
from densecue.files import fingerprint, fingerprint_path

# The cluster may change. Earlier stages count by their settings, wherever their recipes lie.
_LEFT_OUT = dict.fromkeys(("resources", "init_from", "init_settings"), True)
SUPPLIED = "the content of search.files."
_TEXT_ENCODER = "the text encoder's fingerprint"
_GENERATED = "generated"


def _text_encoder(card: Card) -> str:
    """Generated word vectors count by the generator's settings, which the identity holds."""
    encoder = card.text_encoder
    reads_demo_words = encoder.kind == "word_vectors" and encoder.word_vectors == demo.WORD_VECTORS
    return _GENERATED if card.generator and reads_demo_words else text_encoder_key(card)


def run_identity(recipe: Recipe, shards: Shards) -> dict[str, Any]:
    chain = stages(recipe)
    identity: dict[str, Any] = {
        "the command": "train",
        "the data's fingerprint": shards.fingerprint,
        _TEXT_ENCODER: _text_encoder(recipe.dataset),
    }
    if chain[0].init_from:
        identity["the content of init_from"] = fingerprint_path(Path(chain[0].init_from))
    for number, stage in enumerate(chain, 1):
        prefix = "" if stage is recipe else f"stage {number}'s "
        # The data counts by its content, so that it may move.
        left_out: dict[str, Any] = {**_LEFT_OUT, "dataset": True if prefix else {"root", "source"}}
        settings = stage.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
        identity |= {prefix + name: value for name, value in flatten(settings).items()}
        for path in get_family(stage.family).outside_files(stage.preparation()):
            identity[f"the content of {path}"] = fingerprint_path(path)
    return identity


def default_name(stem: str, identity: dict[str, Any]) -> str:
    """The same for the same command, so that repeating one continues it."""
    lasting = {k: v for k, v in identity.items() if not k.startswith(SUPPLIED)}
    return f"{stem}-{fingerprint(lasting)[:8]}"


def has_generated_words(identity: dict[str, Any]) -> bool:
    return identity.get(_TEXT_ENCODER) == _GENERATED


def migrated(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Older jobs hold a hash of their generated word vectors, which differs between processors."""
    return stored | {_TEXT_ENCODER: _GENERATED} if has_generated_words(given) else stored


def require_same(stored: dict[str, Any], given: dict[str, Any], where: str) -> None:
    stored = migrated(stored, given)
    # A grid's files may be supplied later.
    names = [name for name in stored | given if name in stored or not name.startswith(SUPPLIED)]
    values = ((name, stored.get(name, "unset"), given.get(name, "unset")) for name in names)
    raise_problems(
        f"{where} was started otherwise. Repeat its settings, or choose another --name",
        [f"{name} was {old}, and is now {new}" for name, old, new in values if old != new],
    )
