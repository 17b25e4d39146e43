"""All that a package needs to add a model family. See docs/python.md."""

from densecue.config.recipe import Recipe
from densecue.config.settings import Settings
from densecue.families.corpus import TrainingCorpus
from densecue.families.interface import Family, Preparer
from densecue.families.network import LossTerm, Network
from densecue.schema import Video

__all__ = [
    "Family",
    "LossTerm",
    "Network",
    "Preparer",
    "Recipe",
    "Settings",
    "TrainingCorpus",
    "Video",
]
