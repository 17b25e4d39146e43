"""The spanwise network: framewise's network as the localiser, and a writer for its spans.

Shapes: N spans of a video, C training captions, P feature tokens. A span is (start, end) in shares
of the video.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from PIL.Image import Image
from scipy.special import softmax
from torch import Tensor

from densecue.errors import InputError
from densecue.families.caption_overlap import CaptionTable
from densecue.families.consensus import Candidates
from densecue.families.framewise.model import FramewiseNetwork
from densecue.families.layers import span_means
from densecue.families.network import Batch, LossTerm, on_host
from densecue.families.spanwise.preparer import Assets, from_array, from_jpegs
from densecue.families.spanwise.settings import SpanwiseRecipe
from densecue.families.spanwise.writer import Prompt, TextWriter, VisionWriter, Writer
from densecue.schema import Event
from densecue.words import join_words

# Beams differ little in their mean log-probability. At this temperature the best few decide.
_BEAM_TEMPERATURE = 0.25


class SpanwiseNetwork(FramewiseNetwork):
    OPTIONAL_PARTS = (*FramewiseNetwork.OPTIONAL_PARTS, "writer", "feature_tokens")
    _assets: Assets

    def __init__(self, recipe: SpanwiseRecipe, assets: Assets) -> None:
        super().__init__(recipe, assets)
        self._settings, self._trains_localiser = recipe.writer, recipe.trains_localiser
        self.members.requires_grad_(self._trains_localiser)
        # A writer must learn to read features, and has no use for them beside frames.
        reads = recipe.dataset.has_features and recipe.trains_writer and not assets.takes_frames
        self._parts = recipe.writer.feature_tokens if reads else 0
        self.writer: Writer | None = None
        if recipe.writer.enabled and assets.takes_frames:
            self.writer = VisionWriter(recipe.writer, assets)
        elif recipe.writer.enabled:
            self.writer = TextWriter(recipe.writer, assets, has_features=self._parts > 0)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.members.train(mode and self._trains_localiser)
        return self

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        if self.writer is None or not self._settings.trained:
            return [{"params": list(self.members.parameters()), "lr": lr}]
        groups = self.writer.parameter_groups(lr)
        if self._trains_localiser:
            rate = self._settings.localiser_lr
            groups.append({"params": list(self.members.parameters()), "lr": rate})
        return groups

    def pretrained_weights(self) -> set[str]:
        if self.writer is None or self._assets.base is None:
            return set()
        state = self.writer.state_dict(prefix="writer.", keep_vars=True)
        return {name for name, tensor in state.items() if not tensor.requires_grad}

    def loss_counts(self, batch: Batch) -> dict[str, float]:
        counts = super().loss_counts(batch)
        if self.writer is None or not self._settings.trained:
            return counts
        written = self.writer.count([text for own in _values(batch, "captions") for text in own])
        return self._joined(counts if self._trains_localiser else {}, float(written))

    def forward(self, batch: Batch) -> dict[str, LossTerm]:
        terms = super().forward(batch) if self._trains_localiser else {}
        if self.writer is None or not self._settings.trained:
            return terms
        prompts, captions = [], []
        for row, (own, belief) in enumerate(
            zip(_values(batch, "captions"), self._beliefs(batch), strict=True)
        ):
            prompts += self._training_prompts(batch, row, own, belief)
            captions += own
        loss = self.writer.loss(prompts, captions)
        return self._joined(terms, LossTerm(loss, self.writer.count(captions), 1.0))

    @staticmethod
    def _joined(localiser: dict[str, Any], written: Any) -> dict[str, Any]:
        """`caption` is the writer's term, so the localiser's own is called `pick`."""
        renamed = {"pick" if name == "caption" else name: v for name, v in localiser.items()}
        return renamed | {"caption": written}

    @torch.no_grad()
    def _beliefs(self, batch: Batch) -> Sequence[Candidates]:
        return self.candidates(batch, 1)

    def _training_prompts(
        self, batch: Batch, row: int, captions: list[str], belief: Candidates
    ) -> list[Prompt]:
        """As a new video's would be: with inexact spans, and without its own captions to copy."""
        host = on_host(batch)
        rng = np.random.default_rng([int(host["seed"][row]), 1])
        spans = host["spans"][row, : len(captions)].double().numpy()
        if self.training:
            shifts = self._settings.jitter * np.diff(spans) * rng.normal(size=spans.shape)
            spans = np.sort(spans + shifts).clip(0, 1)
        counts = Counter(number for number in map(self._assets.caption_id, captions) if number >= 0)
        only_here = [n for n, count in counts.items() if count >= self._assets.caption_counts[n]]
        prompts = self._prompts(batch, row, spans, belief, only_here if self.training else [])
        rate = self._settings.retrieval_dropout if self.training else 0.0
        return [p._replace(similar=()) if rng.random() < rate else p for p in prompts]

    def _prompts(
        self, batch: Batch, row: int, spans: np.ndarray, belief: Candidates, hidden: list[int]
    ) -> list[Prompt]:
        """`hidden` are the numbers of training captions that may not be shown."""
        settings, captions = self._settings, self._assets.captions
        words, times = from_array(on_host(batch)["transcript"][row].numpy())
        words = words if settings.speech_words else []
        heard = np.searchsorted(times, spans * belief.duration).tolist()
        fits_NC = belief.caption_probabilities(spans, temperature=1.0)
        fits_NC[:, hidden] = -1
        best = np.argsort(-fits_NC, axis=1, kind="stable")[:, : settings.k].tolist()
        return [
            Prompt(
                speech=join_words(words[first:last][: settings.speech_words]),
                similar=[captions[number] for number in numbers if number not in hidden],
                features=features,
                frames=self._span_frames(batch, row, span),
                before=join_words(words[max(first - settings.words_before, 0) : first]),
                after=join_words(words[last : last + settings.words_after]),
            )
            for span, (first, last), numbers, features in zip(
                spans, heard, best, self._span_features(batch, row, spans), strict=True
            )
        ]

    def _span_frames(self, batch: Batch, row: int, span: np.ndarray) -> list[Image]:
        """The frame at the middle of each equal part of the span, and none of them twice."""
        if not self._assets.takes_frames:
            return []
        host, count = on_host(batch), self._settings.frames
        middles = span[0] + (span[1] - span[0]) * (np.arange(count) + 0.5) / count
        frames = int(host["frame_count"][row])
        numbers = np.unique((middles * frames).astype(int).clip(0, frames - 1))
        return [from_jpegs(host["jpegs"][row], host["jpeg_edges"][row], n) for n in numbers]

    def _span_features(self, batch: Batch, row: int, spans: np.ndarray) -> Tensor:
        """(N, P, F): the mean frame of each equal part of each span."""
        parts, frames = self._parts, batch["frames"][row, None].float()
        in_frames = spans * int(on_host(batch)["frame_count"][row])
        edges = np.linspace(in_frames[:, 0], in_frames[:, 1], parts + 1, axis=1)
        edges_NP = torch.as_tensor(edges, dtype=torch.float32, device=frames.device)
        starts, ends = edges_NP[:, :-1].reshape(1, -1), edges_NP[:, 1:].reshape(1, -1)
        return span_means(frames, starts, ends).reshape(len(spans), parts, frames.shape[2])

    def predict(self, batch: Batch) -> list[list[Event]]:
        """The localiser's events, or its captions for the given segments. `reword` follows."""
        if not self._settings.true_segments:
            return super().predict(batch)
        if "segments" not in batch:
            raise InputError("this model describes given segments, so it needs `segments`")
        found = []
        for segments, belief in zip(_values(batch, "segments"), self._beliefs(batch), strict=True):
            spans = np.reshape(segments, (-1, 2)) / belief.duration
            fits_NC = belief.caption_probabilities(spans, 1.0) if segments else np.zeros((0, 1))
            picks = zip(segments, fits_NC.argmax(axis=1), strict=True)
            found.append([Event(a, b, self._assets.captions[n], 1.0) for (a, b), n in picks])
        return found

    def reword(self, batch: Batch, found: list[list[Event]]) -> list[list[Event]]:
        if self.writer is None:
            return found
        prompts = []
        for row, (events, belief) in enumerate(zip(found, self._beliefs(batch), strict=True)):
            if events:
                spans = np.array([(e.start, e.end) for e in events]) / belief.duration
                prompts += self._prompts(batch, row, spans, belief, [])
        written = iter(self.writer.write(prompts))
        return [[self._agreed(event, next(written)) for event in events] for events in found]

    def _agreed(self, picked: Event, beams: list[tuple[str, float]]) -> Event:
        """The caption that has most in common with the beams and the localiser's pick."""
        if not (beams := [(text, score) for text, score in beams if text]):
            return picked
        votes: dict[str, float] = defaultdict(float)
        shares = softmax([score / _BEAM_TEMPERATURE for _, score in beams])
        for (text, _), share in zip(beams, shares, strict=True):
            votes[text] += (1 - self._settings.pick_weight) * share
        if self._settings.pick_weight:
            votes[picked.sentence] += self._settings.pick_weight
        _, overlaps = CaptionTable(list(votes)).expected_overlap(np.array([[*votes.values()]]))
        return replace(picked, sentence=list(votes)[overlaps.argmax()])


def _values(batch: Batch, name: str) -> list[Any]:
    """Each video's value of an array that holds JSON."""
    return [from_array(row) for row in on_host(batch)[name].numpy()]
