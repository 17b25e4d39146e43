"""Load a model of transformers, by its name on the Hugging Face Hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging import Filter, LogRecord
from pathlib import Path
from typing import Any

from densecue.errors import InputError


class _NoTyingWarning(Filter):
    """Flan-T5 rightly keeps its two embeddings apart, and transformers warns of it at each load."""

    def filter(self, record: LogRecord) -> bool:
        return "we will NOT tie them" not in record.getMessage()


_NO_TYING_WARNING = _NoTyingWarning()


@dataclass(frozen=True)
class Pretrained:
    name: str
    revision: str | None = None
    """A commit of the model's repository. None is the latest, or a folder."""

    @classmethod
    def pinned(cls, name: str) -> "Pretrained":
        """At today's revision, so that a later upload cannot change what was trained on it."""
        from huggingface_hub import hf_hub_download

        if Path(name).is_dir():
            return cls(name)
        with _loading(name):
            # The cache keeps each revision's files in a folder that is named by its commit.
            return cls(name, Path(hf_hub_download(name, "config.json")).parent.name)

    def load(self, kind: Any, **options: Any) -> Any:
        """`kind` is a class such as `AutoModel`. Code in the model's repository is never run."""
        from transformers.utils import logging

        logging.disable_progress_bar()
        # It finds fault with defaults that a model's own settings replace, as SigLIP 2's do.
        logging.get_logger("transformers.configuration_utils").setLevel(logging.ERROR)
        logging.get_logger("transformers.modeling_utils").addFilter(_NO_TYING_WARNING)
        with _loading(self.name):
            return kind.from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False, **options
            )


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Network, hub and checkpoint errors share no base class.
        reason = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            reason = "it needs code of its own, which densecue never runs"
        raise InputError(f"cannot load the model {name}: {reason}") from None
