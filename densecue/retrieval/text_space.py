"""Place any caption in the space of the frame features."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from densecue.config.card import TextEncoder
from densecue.errors import InputError
from densecue.files import read_arrays, read_json, write_arrays, write_json
from densecue.retrieval.store import unit_length
from densecue.schema import Event, Video
from densecue.words import split_words

_MOST_FOREIGN_WORDS = 2000


def event_rows(video: Video, event: Event, frames: int) -> slice:
    """Those that the event touches, of `frames` equal parts of the video. There is at least one."""
    first = min(max(int(event.start / video.duration * frames), 0), frames - 1)
    return slice(first, max(math.ceil(event.end / video.duration * frames), first + 1))


def event_mean(video: Video, event: Event) -> np.ndarray:
    frames = video.features[event_rows(video, event, len(video.features))]
    return np.asarray(frames.mean(axis=0, dtype=np.float32))


def fit_ridge(inputs: np.ndarray, outputs: np.ndarray, penalty: float) -> np.ndarray:
    """The W that minimises |inputs·W − outputs|² + penalty·|W|²."""
    inputs = inputs.astype(np.float64)
    gram = inputs.T @ inputs + penalty * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, inputs.T @ outputs).astype(np.float32)


class TextSpace:
    """A fitted text encoder, which remembers the training captions and so is rarely loaded."""

    def __init__(
        self,
        settings: TextEncoder,
        arrays: dict[str, np.ndarray],
        known: Sequence[str],
        words: Sequence[str],
        device: str,
    ) -> None:
        self.settings = settings
        self._arrays, self._device = arrays, device
        self._known = {caption: row for row, caption in enumerate(known)}
        self._words = list(words)

    @property
    def centre(self) -> np.ndarray:
        """The frame feature that the embeddings take as their origin."""
        return self._arrays["centre"]

    @property
    def scales(self) -> np.ndarray | None:
        """What each dimension of a frame is divided by, to be in the embeddings' space."""
        return self._arrays.get("scales")

    @classmethod
    def fit(
        cls,
        settings: TextEncoder,
        examples: Iterable[tuple[Video, Sequence[Event]]],
        word_vectors: Path,
        device: str = "cpu",
        scales: np.ndarray | None = None,
    ) -> "TextSpace":
        """Only the `aligned` kind makes a space of its own, in which `scales` can apply."""
        pairs = [(e.sentence, event_mean(video, e)) for video, events in examples for e in events]
        frames = np.stack([frame for _, frame in pairs])
        width = frames.shape[1]
        arrays: dict[str, np.ndarray] = {"centre": np.zeros(width, np.float32)}
        words: list[str] = []
        if settings.kind == "word_vectors":
            words, arrays["word_vectors"] = _read_word_vectors(word_vectors)
        known = list(dict.fromkeys(text for text, _ in pairs))
        if settings.kind == "aligned":
            foreign = Counter(w for text in known for w in split_words(text) if not w.isascii())
            words = [word for word, _ in foreign.most_common(_MOST_FOREIGN_WORDS)]
        space = cls(settings, arrays, known, words, device)
        encoded = space._encode(known)
        if settings.kind == "aligned":
            inputs = encoded[[space._known[text] for text, _ in pairs]]
            arrays["text_mean"], arrays["centre"] = inputs.mean(axis=0), frames.mean(axis=0)
            arrays["scales"] = np.ones(width, np.float32) if scales is None else scales
            outputs = (frames - arrays["centre"]) / arrays["scales"]
            inputs = inputs - arrays["text_mean"]
            arrays["projection"] = fit_ridge(inputs, outputs, settings.ridge_penalty)
        elif encoded.shape[1] != width:
            raise InputError(
                f"the {settings.kind} text encoder gives embeddings {encoded.shape[1]} wide, but "
                f"the features are {width} wide. Name the text tower that matches them, or set "
                "dataset.text_encoder.kind=aligned."
            )
        arrays["known"] = space._project(encoded)
        return space

    def embed(self, captions: Sequence[str]) -> np.ndarray:
        """One float16 row of unit length for each caption."""
        new = [caption for caption in dict.fromkeys(captions) if caption not in self._known]
        fresh = dict(zip(new, self._project(self._encode(new)), strict=True)) if new else {}
        known = self._arrays["known"]
        rows = [fresh[text] if text in fresh else known[self._known[text]] for text in captions]
        return np.array(rows, np.float16).reshape(len(captions), known.shape[1])

    def _project(self, encoded: np.ndarray) -> np.ndarray:
        if self.settings.kind == "aligned":
            encoded = (encoded - self._arrays["text_mean"]) @ self._arrays["projection"]
        return unit_length(encoded).astype(np.float16)

    @cached_property
    def _encode(self) -> Callable[[Sequence[str]], np.ndarray]:
        if self.settings.kind == "word_vectors":
            return self._sum_word_vectors
        from densecue.retrieval import encoders

        settings = self.settings
        if settings.kind == "aligned":
            encode = encoders.sentence_encoder(settings.sentence_model, self._device)
            # An English model reads emoji and other scripts as unknown, and drops accents. So each
            # such word of the training captions gets a dimension of its own.
            return lambda captions: np.hstack([encode(captions), self._count_words(captions)])
        if settings.kind == "siglip":
            return encoders.siglip_encoder(settings.clip_model, self._device)
        return encoders.open_clip_encoder(settings.clip_model, settings.clip_weights, self._device)

    def _count_words(self, captions: Sequence[str]) -> np.ndarray:
        counts = np.zeros((len(captions), len(self._words)), np.float32)
        for row, caption in zip(counts, captions, strict=True):
            np.add.at(row, list(self._rows_of(caption)), 1)
        return unit_length(counts)

    def _sum_word_vectors(self, captions: Sequence[str]) -> np.ndarray:
        rows = (list(self._rows_of(caption)) for caption in captions)
        return np.stack([self._arrays["word_vectors"][found].sum(axis=0) for found in rows])

    @cached_property
    def _word_rows(self) -> dict[tuple[str, ...], int]:
        """By the words of each entry, since one such as 洋葱 has several. The first entry wins."""
        return {tuple(split_words(word)): row for row, word in [*enumerate(self._words)][::-1]}

    @cached_property
    def _longest_entry(self) -> int:
        return max(map(len, self._word_rows), default=0)

    def _rows_of(self, caption: str) -> Iterator[int]:
        """The longest entry that begins at each word, if there is one."""
        words = split_words(caption)
        for start in range(len(words)):
            ends = range(min(start + self._longest_entry, len(words)), start, -1)
            runs = (tuple(words[start:end]) for end in ends)
            if entry := next((run for run in runs if run in self._word_rows), None):
                yield self._word_rows[entry]

    def save(self, folder: Path) -> None:
        text = {"settings": self.settings.to_json(), "known": [*self._known], "words": self._words}
        write_json(folder / "text_space.json", text)
        write_arrays(folder / "text_space.safetensors", self._arrays)

    @classmethod
    def load(cls, folder: Path, device: str = "cpu") -> "TextSpace":
        text = read_json(folder / "text_space.json")
        settings = TextEncoder.parse(text["settings"], str(folder))
        arrays = read_arrays(folder / "text_space.safetensors")
        return cls(settings, arrays, text["known"], text["words"], device)


def _read_word_vectors(path: Path) -> tuple[list[str], np.ndarray]:
    content = read_json(path)
    try:
        vectors = np.array(list(content.values()), np.float32)
    except (AttributeError, TypeError, ValueError):
        vectors = np.empty(0, np.float32)
    if vectors.ndim != 2 or not np.isfinite(vectors).all():
        raise InputError(f"{path}: expected {{word: vector}}, with finite vectors of one width")
    return list(content), vectors
