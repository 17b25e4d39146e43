"""What Sali4Vid keeps beside its weights: tokens, T5's config, the mean frame and the store."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from tokenizers import Tokenizer

from densecue.errors import InputError
from densecue.families.sali4vid.settings import Preparation, Transformer
from densecue.families.sali4vid.vocabulary import (
    Vocabulary,
    as_sentence,
    choose_spelling,
    fit_word_tokenizer,
    gain_tokens,
)
from densecue.files import read_json, write_json
from densecue.retrieval.store import CaptionStore

if TYPE_CHECKING:
    from densecue.families.corpus import TrainingCorpus

_T5_CONFIG = "t5_config.json"
_FEATURES = "features.json"


@dataclass(frozen=True)
class Assets:
    folder: Path

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.folder)

    @cached_property
    def t5_config(self) -> dict[str, Any]:
        return dict(read_json(self.folder / _T5_CONFIG))

    @cached_property
    def mean_frame(self) -> np.ndarray:
        return np.array(read_json(self.folder / _FEATURES)["mean"], np.float32)

    @cached_property
    def scales(self) -> np.ndarray:
        return np.array(read_json(self.folder / _FEATURES).get("scales", 1), np.float32)

    @property
    def feature_width(self) -> int:
        return len(self.mean_frame)

    @cached_property
    def store(self) -> CaptionStore:
        return CaptionStore.load(self.folder)


def fit_assets(settings: Preparation, corpus: "TrainingCorpus", folder: Path) -> None:
    text, first_gained = settings.text, None
    captions = [caption for video in corpus.captions.values() for caption in video]
    spelling = choose_spelling(captions)
    sentences = [*captions] if spelling == "written" else [*map(as_sentence, captions)]
    total = np.zeros(corpus.feature_width)
    for video, _ in corpus.examples():
        total += video.features.mean(axis=0, dtype=np.float64)
        sentences += [as_sentence(line.sentence) for line in video.speech]
    if text.t5 is None:
        tokenizer, config = fit_word_tokenizer(sentences), _scratch_config(text.scratch)
    else:
        own, config = _read_t5(text.t5)
        tokenizer, first_gained = gain_tokens(own, sentences), own.get_vocab_size()
    used = sentences if text.vocabulary == "training" else None
    Vocabulary.of(tokenizer, text.time_bins, used, first_gained, spelling).save(folder)
    write_json(folder / _T5_CONFIG, config)

    mean, scales = total / corpus.videos, corpus.moments.scales()
    write_json(folder / _FEATURES, {"mean": mean.tolist(), "scales": scales.tolist()})
    if settings.retrieval.enabled:
        corpus.store(settings.retrieval.store).save(folder)


def assets_without_data(settings: Preparation, width: int, folder: Path) -> None:
    text = settings.text
    if text.t5 is None or text.vocabulary != "full" or settings.retrieval.enabled:
        raise InputError(
            "without training data there is no vocabulary to fit and no caption to retrieve. Name "
            "prepare.text.t5, with prepare.text.vocabulary=full and prepare.retrieval.enabled=false"
        )
    tokenizer, config = _read_t5(text.t5)
    Vocabulary.of(tokenizer, text.time_bins, None).save(folder)
    write_json(folder / _T5_CONFIG, config)
    write_json(folder / _FEATURES, {"mean": [0.0] * width})


def require_same_t5(settings: Preparation, earlier: Assets) -> None:
    text = settings.text
    config = _scratch_config(text.scratch) if text.t5 is None else _read_t5(text.t5)[1]
    for name in _scratch_config(text.scratch):
        if config.get(name) != earlier.t5_config.get(name):
            raise InputError(
                f"prepare.text gives a T5 whose {name} is {config.get(name)}, but that of "
                f"init_from is {earlier.t5_config.get(name)}. Use that model's prepare.text.t5."
            )


def _scratch_config(size: Transformer) -> dict[str, Any]:
    return {
        "d_model": size.width,
        "d_kv": size.width // size.heads,
        "d_ff": size.mlp_width,
        "num_layers": size.layers,
        "num_heads": size.heads,
    }


def _read_t5(name: str) -> tuple[Tokenizer, dict[str, Any]]:
    from transformers import AutoConfig, AutoTokenizer

    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if config.model_type != "t5":
            raise ValueError(f"it is a {config.model_type} model, not a T5")
        tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # Network, hub and file errors share no base class.
        raise InputError(f"cannot load prepare.text.t5={name}: {error}") from None
    # From a folder with no tokenizer files, transformers makes one of special tokens alone.
    if len(tokenizer) < config.vocab_size // 2 or len(tokenizer) > config.vocab_size:
        raise InputError(
            f"prepare.text.t5={name} has embeddings for {config.vocab_size} tokens, but a "
            f"tokenizer of {len(tokenizer)}. It needs its own tokenizer.json or spiece.model."
        )
    return Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()), config.to_diff_dict()
