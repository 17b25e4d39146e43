"""Networks and examples of YouCook2's shape: real captions and speech, and synthetic features."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densecue.config.recipe import Recipe, Train
from densecue.data.splits import training_events
from densecue.families import get_family, load_recipe
from densecue.families.network import Batch, Network, collate
from densecue.formats.annotations import read_annotations, read_speech
from densecue.retrieval.store import CaptionStore, unit_length
from densecue.schema import Event, Video
from densecue.training.examples import epoch_shares
from densecue.training.step import Stepper

WIDTH = 768
Record = tuple[Video, tuple[Event, ...]]
Example = dict[str, np.ndarray]


def scenes(rng: np.random.Generator, frames: int) -> np.ndarray:
    """Noisy features that jump at 15% of the frames, which is how often real ones are cut."""
    scene = np.cumsum(rng.random(frames) < 0.15)
    return unit_length(
        rng.normal(size=(frames + 1, WIDTH))[scene] + rng.normal(0, 0.3, (frames, WIDTH))
    )


def records(folder: str, count: int, with_speech: bool) -> list[Record]:
    """Videos at even quantiles of their amount of text, so that a few stand for all."""
    annotations = read_annotations(Path(folder, "val.json" if with_speech else "train.json"))
    speech = read_speech(Path(folder, "val_speech.json")) if with_speech else {}
    texts = {f"v_{id_}": lines for id_, lines in speech.items()}
    texts = texts or {id_: annotation.events for id_, annotation in annotations.items()}
    ids = sorted(texts, key=lambda id_: sum(len(line.sentence) for line in texts[id_]))
    rng, found = np.random.default_rng(0), []
    for place in rng.permutation(count):
        id_ = ids[int((place + 0.5) / count * len(ids))]
        duration, events = annotations[id_].duration, annotations[id_].events
        assert duration is not None
        video = Video(id_, duration, scenes(rng, 200), texts[id_] if with_speech else ())
        found.append((video, training_events(events, duration)))
    return found


class _Corpus:
    """Stands in for `TrainingCorpus`: all the real training captions, with random embeddings."""

    feature_width = WIDTH

    def __init__(self, folder: str, chosen: Sequence[Record]) -> None:
        annotations = read_annotations(Path(folder, "train.json"))
        self.captions = {id_: [e.sentence for e in a.events] for id_, a in annotations.items()}
        self._chosen, self.videos = chosen, len(chosen)

    def examples(self) -> Iterator[Record]:
        return iter(self._chosen)

    def store(self, settings: object) -> CaptionStore:
        embeddings = np.random.default_rng(0).normal(size=(100, WIDTH))
        return CaptionStore([""] * 100, [""] * 100, embeddings, np.zeros(WIDTH))


def build(
    family_name: str, args: Any, settings: dict[str, Any]
) -> tuple[Recipe, Network, list[Example]]:
    """The paper's recipe with `settings` changed, its new network, and prepared examples."""
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    family, recipe = get_family(family_name), load_recipe(f"{family_name}-youcook2", settings)
    chosen = records(args.folder, args.videos, with_speech=family_name == "sali4vid")
    preparation = recipe.preparation().model_copy(update={"embed_captions": False})
    examples, rng = [], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as assets:
        corpus: Any = _Corpus(args.folder, chosen)
        family.fit_assets(preparation, corpus, Path(assets))
        preparer = family.preparer(preparation, Path(assets))
        for row, (video, events) in enumerate(chosen):
            embeddings = rng.standard_normal((len(events), WIDTH), np.float32)
            extras = {"seed": np.array(row), "caption_embeddings": embeddings}
            examples.append(preparer.inputs(video) | preparer.targets(video, events) | extras)
        network = family.network(recipe, Path(assets), pretrained=True)
    return recipe, network.to(args.device), examples


def batches(examples: Sequence[Example], settings: Train, device: torch.device) -> Iterator[Batch]:
    """An epoch's batches, as the training loop would make them."""
    lengths = [int(example.get("speech_length", 0)) for example in examples]
    for share in epoch_shares(len(examples), settings, 1, 0, 1, lengths):
        yield collate([examples[row] for row in share.rows], device)


def sali4vid_size(t5: str) -> dict[str, Any]:
    """The paper's size for T5-base. For t5-small, the temporal encoder shrinks to match."""
    small = {"model.temporal": {"layers": 6, "heads": 8, "width": 512}}
    return {"prepare.text.t5": t5} | (small if t5.endswith("small") else {})


class Trainer:
    """The product's own optimiser step, without the reading and saving around it."""

    def __init__(self, network: Network, settings: Train, device: torch.device, **changes: Any):
        self._settings, self._device = settings.model_copy(update=changes), device
        self._stepper = Stepper(network, self._settings, device)

    def epoch(self, examples: Sequence[Example]) -> None:
        for batch in batches(examples, self._settings, self._device):
            self._stepper.backward([batch])
            self._stepper.update(1.0)
