"""The synthetic demo data: kitchen events whose frames are made from their captions' words.

Every word has a random vector. A frame inside an event is the sum of the vectors of its verb and
its object, plus the video's backdrop and noise. Events start anywhere and words are drawn evenly,
so a model that ignores the features can do no better than chance. The files are laid out like any
user's, and go through the same readers.
"""

import math
from pathlib import Path

import numpy as np

from densecue.config.card import Generator
from densecue.files import write_json
from densecue.formats.annotations import annotations_to_json
from densecue.schema import Annotation, Event

VERSION = 1
WIDTH = 64
WORD_VECTORS = "words.json"
VERBS = ("chop", "wash", "peel", "boil", "fry", "grate")
OBJECTS = ("onion", "carrot", "potato", "tomato", "apple", "cabbage", "pepper", "lemon")
_TOOLS = ("knife", "brush", "peeler", "pot", "pan", "grater")
_BACKDROP = 0.3
_NOISE = 0.3
_SHARE_WITH_SPEECH = 0.3


def generate(settings: Generator, folder: Path) -> None:
    """Write `train.json`, `val.json`, `speech.json`, `words.json` and `features/`."""
    words = np.random.default_rng([settings.seed, 0])
    vectors = {word: _direction(words) for word in (*VERBS, *OBJECTS)}
    write_json(folder / WORD_VECTORS, {word: vector.tolist() for word, vector in vectors.items()})
    (folder / "features").mkdir()
    speech = {}
    sizes = {"train": settings.train_videos, "val": settings.val_videos}
    for stream, (split, size) in enumerate(sizes.items(), 1):
        rng = np.random.default_rng([settings.seed, stream])
        annotations = {}
        for number in range(size):
            video_id = f"synthetic-{split}-{number:04}"
            annotations[video_id], features = _video(rng, vectors)
            np.save(folder / "features" / f"{video_id}.npy", features)
            spoken = annotations[video_id].events if rng.random() < _SHARE_WITH_SPEECH else ()
            speech[video_id] = {
                "start": [event.start for event in spoken],
                "end": [event.end for event in spoken],
                "text": [f"now the {event.sentence.split()[2]}" for event in spoken],
            }
        write_json(folder / f"{split}.json", annotations_to_json(annotations))
    write_json(folder / "speech.json", speech)


def _unit_length(vector: np.ndarray) -> np.ndarray:
    # An exact sum, since the last bit of NumPy's norm depends on the processor's BLAS kernel.
    return vector / math.sqrt(math.fsum((vector * vector).tolist()))


def _direction(rng: np.random.Generator) -> np.ndarray:
    return _unit_length(rng.standard_normal(WIDTH))


def _video(
    rng: np.random.Generator, vectors: dict[str, np.ndarray]
) -> tuple[Annotation, np.ndarray]:
    duration = int(rng.integers(24, 41))
    frames = _BACKDROP * _direction(rng) + rng.normal(0, _NOISE / WIDTH**0.5, (duration, WIDTH))
    count = int(rng.integers(1, 4))
    # Events fill about two thirds of the video, and gaps of any size lie around them.
    lengths = np.maximum(3, rng.uniform(0.5, 0.85, count) * duration / count).astype(int)
    gaps = (rng.dirichlet(np.ones(count + 1)) * (duration - lengths.sum())).astype(int)
    events, end = [], 0
    for gap, length in zip(gaps, lengths, strict=False):
        start, end = end + gap, end + gap + length
        action, thing = rng.integers(len(VERBS)), OBJECTS[rng.integers(len(OBJECTS))]
        frames[start:end] += vectors[VERBS[action]] + vectors[thing]
        sentence = f"{VERBS[action]} the {thing} with a {_TOOLS[action]}"
        events.append(Event(float(start), float(end), sentence))
    features = np.array([_unit_length(frame) for frame in frames], np.float16)
    return Annotation(float(duration), tuple(events)), features
