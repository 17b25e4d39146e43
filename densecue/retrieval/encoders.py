"""Pretrained text encoders. Each takes captions or words, and gives one float32 row for each."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densecue.errors import InputError
from densecue.pretrained import Pretrained
from densecue.retrieval.store import unit_length

Encoder = Callable[[Sequence[str]], np.ndarray]

_BATCH = 128
_MOST_TOKENS = 256
_WORDS_IN_A_RUN = 40


def open_clip_encoder(model_name: str, weights: str, device: str = "cpu") -> Encoder:
    import open_clip

    tags = open_clip.list_pretrained_tags_by_model(model_name)
    if weights in tags and open_clip.get_pretrained_cfg(model_name, weights).get("quick_gelu"):
        # open_clip only warns of this, and then gives embeddings that match no frame.
        config = open_clip.get_model_config(model_name) or {}
        if not config.get("quick_gelu"):
            raise InputError(
                f"the {weights} weights were trained with QuickGELU: "
                f"set dataset.text_encoder.clip_model={model_name}-quickgelu"
            )
    if weights not in tags and not Path(weights).is_file():
        raise InputError(
            f"dataset.text_encoder.clip_weights={weights} is neither a file nor one of the tags "
            f"that open_clip has for {model_name} ({', '.join(tags) or 'none'})"
        )
    try:
        model = open_clip.create_model(model_name, pretrained=weights, device=device).eval()
        tokenizer = open_clip.get_tokenizer(model_name)
    except Exception as error:  # Network, hub and checkpoint errors share no base class.
        raise InputError(
            f"cannot load open_clip's {model_name} with the weights {weights}: {error}\n"
            "Give a checkpoint file as dataset.text_encoder.clip_weights, "
            "or set dataset.text_encoder.kind=aligned."
        ) from None
    return _batched(lambda captions: model.encode_text(tokenizer(captions).to(device)))


def _tokenizer_and_model(source: Pretrained) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer

    return source.load(AutoTokenizer), source.load(AutoModel).eval()


def siglip_encoder(model_name: str, device: str = "cpu") -> Encoder:
    tokenizer, model = _tokenizer_and_model(Pretrained(model_name))
    if not hasattr(model, "text_model"):
        raise InputError(f"cannot load the text tower of {model_name}: it has none")
    tower = model.text_model.to(device)
    return _batched(
        lambda own: tower(siglip_tokens(tokenizer, model, own).to(device)).pooler_output
    )


def siglip_tokens(tokenizer: Any, model: Any, captions: Sequence[str]) -> torch.Tensor:
    """It was trained on lower case at full length with no mask, and reads the last place."""
    length, lower = model.config.text_config.max_position_embeddings, [*map(str.lower, captions)]
    tokens = tokenizer(lower, padding="max_length", truncation=True, max_length=length)
    return torch.tensor(tokens["input_ids"])


def sentence_encoder(model_name: str, device: str = "cpu") -> Encoder:
    """The mean of a transformer's token states, as sentence-transformers' models are trained."""
    tokenizer, model = _tokenizer_and_model(Pretrained(model_name))
    model.to(device)

    def encode(captions: list[str]) -> torch.Tensor:
        tokens = tokenizer(
            captions, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt"
        ).to(device)
        mask = tokens["attention_mask"].unsqueeze(-1)
        return (model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)

    return _batched(encode)


def word_encoder(source: Pretrained) -> Encoder:
    """For a transcript's words: the sum of each one's token states, read among its neighbours."""
    tokenizer, model = _tokenizer_and_model(source)

    @torch.inference_mode()
    def encode(words: Sequence[str]) -> np.ndarray:
        states = np.zeros((len(words), model.config.hidden_size), np.float32)
        firsts = range(0, len(words), _WORDS_IN_A_RUN)
        for group in (firsts[at : at + _BATCH] for at in range(0, len(firsts), _BATCH)):
            tokens = tokenizer(
                [words[first : first + _WORDS_IN_A_RUN] for first in group],
                is_split_into_words=True,
                padding=True,
                truncation=True,
                max_length=_MOST_TOKENS,
                return_tensors="pt",
            )
            found = model(**tokens).last_hidden_state.float().numpy()
            for run, first in enumerate(group):
                for place, word in enumerate(tokens.word_ids(run)):
                    if word is not None:
                        states[first + word] += found[run, place]
        return states

    return encode


def _batched(encode: Callable[[list[str]], torch.Tensor]) -> Encoder:
    @torch.inference_mode()
    def encode_all(captions: Sequence[str]) -> np.ndarray:
        # Batches of like length waste little on padding.
        order = np.argsort([len(caption) for caption in captions], kind="stable")
        batches = (order[start : start + _BATCH] for start in range(0, len(order), _BATCH))
        parts = [encode([captions[i] for i in batch]).float().cpu().numpy() for batch in batches]
        return unit_length(np.concatenate(parts))[np.argsort(order)]

    return encode_all
