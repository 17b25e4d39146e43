"""The caption store, its settings, and the encoders that put captions among the frame features."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from densecue.config.settings import Seed, Settings
from densecue.files import user_path


class StoreSettings(Settings):
    captions: str | None = None
    """A caption file to use instead of the training captions."""
    embeddings: str | None = None
    """A `.npy` of ready embeddings. `captions`, if given, says what each row means."""
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    seed: Seed = 0
    """Picks the fraction."""
    exclude_own_captions: bool = True

    @field_validator("captions", "embeddings")
    @classmethod
    def _absolute(cls, path: str | None) -> str | None:
        return None if path is None else str(user_path(path).absolute())

    @property
    def files(self) -> list[Path]:
        return [Path(name) for name in (self.captions, self.embeddings) if name]
