"""MCCL's network, and its panel in a report.

A training step has two halves of tensor operations alone, which `train.compile` compiles. Between
them the host matches queries to events, which is the step's only wait for the device.

Shapes: B videos, T frames, F feature width, C concepts, Y decoder layers, N queries, G true events
(padded), S positions, D width.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.consensus import SampledCandidates
from densecue.families.interface import HeatMap, Panel
from densecue.families.layers import drop_channels
from densecue.families.mccl import decoding, encoder, loss
from densecue.families.mccl.descriptor import Descriptor, Subjects
from densecue.families.mccl.generator import (
    Generator,
    LayerOutput,
    Proposals,
    centre_length_to_start_end,
    means_over_centre_length,
    proposal_losses,
    start_end_to_centre_length,
)
from densecue.families.mccl.loss import (
    Targets,
    contrast_loss,
    event_probability,
    matched_targets,
    with_events_bucketed,
)
from densecue.families.mccl.preparer import END, Assets, McclPreparer
from densecue.families.mccl.settings import McclRecipe, Preparation
from densecue.families.network import (
    Batch,
    Compiler,
    LossTerm,
    Network,
    collate,
    length_mask,
    on_host,
    to_device,
)
from densecue.schema import Event, Video

# A mean over frames is small beside a query, which has passed a LayerNorm.
_SPAN_GAIN = 3.0

Sums = dict[str, Tensor]
"""Loss terms by name, each summed over the batch."""


class Unmatched(NamedTuple):
    """What the first half of a training step leaves for the second."""

    memory: Tensor
    subjects: Subjects
    """All Y·B·N queries."""
    video_concepts: Tensor | None
    contrasted: tuple[Tensor, Tensor] | None
    """The last layer's queries and caption queries."""
    location: loss.LocationLosses | None
    cosines: Tensor | None
    costs: Tensor | None
    """Of all matchings. None when the segments were given."""
    sums: Sums
    """The terms that need no matching."""


class McclNetwork(Network):
    OPTIONAL_PARTS = ("detector", "meanings")

    def __init__(self, recipe: McclRecipe, assets: Assets) -> None:
        super().__init__()
        self._prepare, self._settings, self._loss = recipe.prepare, recipe.model, recipe.loss
        self._vocabulary = assets.vocabulary
        width, layers = assets.feature_width, recipe.model.decoder_layers
        self.generator = Generator(width, recipe.prepare.frames, recipe.model)
        self.descriptor = Descriptor(len(assets.vocabulary), recipe.model)
        self.detector = None
        if recipe.prepare.concepts.enabled:
            self.detector = encoder.ConceptDetector(width, assets.concept_priors)
        self.meanings = None
        if recipe.loss.matching != "location":
            self.meanings = nn.ModuleList(
                nn.Linear(recipe.model.width, width) for _ in range(layers)
            )
        self.from_span = None
        if recipe.model.span_features:
            self.from_span = nn.Linear(width, recipe.model.width)
        # The last layer's terms have the plain names.
        self._suffixes = [f"_layer{number}" for number in range(1, layers)] + [""]
        self._compiled_halves: tuple[Callable[..., Unmatched], Callable[..., Sums]] | None = None

    def compile_step(self, compile: Compiler) -> None:
        self._compiled_halves = compile(self._before_matching), compile(self._after_matching)

    def _input_frames(self, batch: Batch) -> Tensor:
        rate = self._settings.feature_dropout if self.training else 0.0
        return drop_channels(batch["frames"].float(), rate)

    def enriched_frames(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Frames (B, T, F) with retrieval and concepts added, and the videos' concepts (B, C)."""
        frames = self._input_frames(batch)
        if self._prepare.retrieval.enabled:
            blend = encoder.attend_to_captions(frames, batch["retrieved"].float())
            frames = frames + blend if self._settings.fusion == "residual" else blend
        if self.detector is None:
            return frames, None
        by_frame, by_video = self.detector(frames)
        if self._settings.add_concepts_to_frames:
            frames = frames + by_frame @ self.detector.embeddings
        return frames, by_video

    def _generate(self, frames: Tensor, batch: Batch) -> tuple[Tensor, list[LayerOutput]]:
        memory = self.generator.encode(frames, batch["duration"])
        if not self._settings.true_segments:
            return memory, self.generator.find_events(memory)
        # A video without segments keeps one dummy query, since attention needs a key.
        seconds = batch["segment_seconds"]
        seconds = F.pad(seconds, (0, 0, 0, max(0, 1 - seconds.shape[1])))
        shares = (seconds / batch["duration"][:, None, None]).float().clamp(0, 1)
        padding = ~length_mask(batch["segment_count"].clamp(min=1), shares.shape[1])
        spans = start_end_to_centre_length(shares)
        return memory, self.generator.read_segments(memory, spans, padding)

    def _subjects(self, output: LayerOutput) -> Subjects:
        """All B·N queries of a layer."""
        queries = output.queries if output.caption_queries is None else output.caption_queries
        video = torch.arange(queries.shape[0], device=queries.device)[:, None]
        reference = output.reference.flatten(0, 1)
        step = self.generator.pyramid.levels.step(reference)
        video = video.expand(queries.shape[:2]).flatten()
        return Subjects(video, queries.flatten(0, 1), reference[:, 0], step)

    def _with_spans(
        self, subjects: Subjects, spans: Tensor, which: Tensor, batch: Batch
    ) -> Subjects:
        """With the mean feature under the span `which` of each subject's video, if that is on."""
        if self.from_span is None:
            return subjects
        means = self.from_span(means_over_centre_length(self._input_frames(batch), spans))
        own = means.flatten(0, 1).index_select(0, subjects.video * spans.shape[1] + which)
        query = subjects.query + _SPAN_GAIN * own
        return Subjects(subjects.video, query, subjects.centre, subjects.step)

    def loss_counts(self, batch: Batch) -> dict[str, float]:
        host = on_host(batch)
        events = host["event_count"].numpy()
        true_segments = self._settings.true_segments
        pairs = events if true_segments else events.clip(max=self._settings.queries)
        videos, matched = float(len(events)), float(pairs.sum())
        counts = {
            name + suffix: videos if name in ("count", "overlap") else matched
            for suffix in self._suffixes
            for name in loss.layer_term_names(self._loss, true_segments)
        }
        if self._settings.two_stage:
            counts |= {"proposal_giou": float(events.sum()), "proposal_quality": videos}
        if self._settings.caption_queries:
            counts["contrast"] = matched
        if self.detector is not None:
            counts["mil"] = videos
            if self._loss.triplet_samples:
                counts["triplet"] = float(encoder.has_triplets(host["concepts"]).sum())
        return counts

    def forward(self, batch: Batch) -> dict[str, LossTerm]:
        host, device = on_host(batch), batch["frames"].device
        compiled = self._compiled_halves if self.training else None
        before, after = compiled or (self._before_matching, self._after_matching)
        tensors = with_events_bucketed(batch) if compiled else dict(batch)

        unmatched = before(tensors)
        # The host has time for these while the device is still at the first half.
        counts = self.loss_counts(batch)
        if "triplet" in counts:
            samples = self._loss.triplet_samples
            triplets = encoder.sample_triplets(host["concepts"], host["seed"], samples)
            tensors = tensors | to_device({"triplets": triplets}, device)
        matchings = self._matchings(unmatched, tensors["spans"], host["event_count"].tolist())
        describing, limit = loss.describing_matching(self._loss), self._prepare.max_words
        targets = matched_targets(matchings, describing, host, limit, bool(compiled), device)
        sums = unmatched.sums | after(unmatched, targets, tensors)

        weights = loss.term_weights(self._loss)
        return {
            name: LossTerm(sums[name], count, weights[name.partition("_layer")[0]])
            for name, count in counts.items()
        }

    def _before_matching(self, batch: Batch) -> Unmatched:
        frames, video_concepts = self.enriched_frames(batch)
        memory, outputs = self._generate(frames, batch)
        last, sums = outputs[-1], {}
        location = cosines = costs = None
        if self.meanings is not None:
            meanings = [
                to_text(o.queries) for to_text, o in zip(self.meanings, outputs, strict=True)
            ]
            cosines = loss.caption_cosines(torch.stack(meanings), batch["caption_embeddings"])
        if not self._settings.true_segments:
            proposals = Proposals.stacked([o.proposals for o in outputs if o.proposals is not None])
            location = loss.location_losses(proposals, batch["spans"])
            costs = loss.matching_costs(location, cosines)
            sums = self._by_layer(loss.unmatched_losses(proposals, batch, self._loss))
        if last.by_frame is not None:
            both = proposal_losses(last.by_frame, batch["spans"])
            sums["proposal_giou"], sums["proposal_quality"] = both
        columns = zip(*[self._subjects(output) for output in outputs], strict=True)
        subjects = Subjects(*[torch.cat(column) for column in columns])
        contrasted = None if last.caption_queries is None else (last.queries, last.caption_queries)
        return Unmatched(
            memory, subjects, video_concepts, contrasted, location, cosines, costs, sums
        )

    def _matchings(
        self, unmatched: Unmatched, true_spans: Tensor, event_counts: list[int]
    ) -> np.ndarray:
        if unmatched.costs is not None:
            return loss.cheapest_matchings(unmatched.costs, event_counts)
        videos, events, _ = true_spans.shape
        shape = (1, self._settings.decoder_layers, videos, events, events)
        return loss.matching_in_order(shape, event_counts)

    def _after_matching(self, unmatched: Unmatched, targets: Targets, batch: Batch) -> Sums:
        matchings = targets.matchings
        by_layer = loss.matched_losses(unmatched.location, unmatched.cosines, matchings, self._loss)
        by_layer["caption"] = self._caption_losses(unmatched, targets, batch)
        sums = self._by_layer(by_layer)
        if unmatched.contrasted is not None:
            is_matched = matchings[loss.describing_matching(self._loss), -1].any(dim=-1)
            sums["contrast"] = contrast_loss(*unmatched.contrasted, is_matched)
        sums.update(self._concept_losses(unmatched.video_concepts, batch))
        return sums

    def _by_layer(self, stacked: dict[str, Tensor]) -> Sums:
        """A name for each layer's sum (Y,)."""
        return {
            name + suffix: total
            for name, totals in stacked.items()
            for suffix, total in zip(self._suffixes, totals.unbind(), strict=True)
        }

    def _caption_losses(self, unmatched: Unmatched, targets: Targets, batch: Batch) -> Tensor:
        """Each layer's summed caption loss, from one pass of the descriptor over all layers."""
        subjects = unmatched.subjects.of(targets.query)
        losses = self.descriptor.caption_losses(
            self.descriptor.read(unmatched.memory, self.generator.pyramid.levels),
            # The true span, as the matched query's may still lie on another event.
            self._with_spans(subjects, batch["spans"], targets.event, batch),
            targets.words,
        )
        return losses.view(self._settings.decoder_layers, -1).sum(dim=1)

    def _concept_losses(self, probabilities: Tensor | None, batch: Batch) -> Sums:
        if self.detector is None or probabilities is None:
            return {}
        labels = batch["concepts"]
        sums = {"mil": encoder.mil_losses(probabilities, labels).sum()}
        if self._loss.triplet_samples:
            losses = encoder.triplet_losses(
                probabilities,
                batch["triplets"],
                self.detector.embeddings,
                self._loss.triplet_margin,
            )
            sums["triplet"] = (losses * encoder.has_triplets(labels)).sum()
        return sums

    def predict(self, batch: Batch) -> list[list[Event]]:
        memory, outputs = self._generate(self.enriched_frames(batch)[0], batch)
        last = outputs[-1]
        if last.proposals is None:
            grid = last.queries.shape[:2]
            everything = last.queries.new_ones(grid).nonzero(as_tuple=True)
            described = self._describer(memory, last, batch)(*everything)
            words, total = (part.unflatten(0, grid) for part in described)
            confidence = (total / (words != END).sum(dim=2)).exp()
            seconds = batch["segment_seconds"].tolist()
            chosen = [list(range(count)) for count in batch["segment_count"].tolist()]
        else:
            counts = decoding.event_counts(last.proposals, self._settings.min_events)
            captions = self._best_captions(memory, last, counts, batch)
            shares = centre_length_to_start_end(last.proposals.spans).clamp(0, 1)
            words, seconds = captions.words, (shares * batch["duration"][:, None, None]).tolist()
            confidence = event_probability(last.proposals.confidence)
            ranked = decoding.chosen_queries(captions.scores, counts)
            chosen = [
                sorted(best, key=s.__getitem__) for best, s in zip(ranked, seconds, strict=True)
            ]
        videos = zip(chosen, seconds, words.tolist(), confidence.tolist(), strict=True)
        return [
            [
                Event(spans[q][0], spans[q][1], self._vocabulary.sentence(ids[q]), sure[q])
                for q in queries
            ]
            for queries, spans, ids, sure in videos
        ]

    def candidates(self, batch: Batch, samples: int) -> list[SampledCandidates]:
        memory, outputs = self._generate(self.enriched_frames(batch)[0], batch)
        last = outputs[-1]
        assert last.proposals is not None
        votes = decoding.query_votes(last.proposals)
        video, query = votes.nonzero(as_tuple=True)
        words, _ = decoding.sample(
            self.descriptor,
            self.descriptor.read(memory, self.generator.pyramid.levels),
            self._found_subjects(last, video, query, batch),
            self._prepare.max_words,
            self._settings.decoding,
            samples,
        )
        shares = centre_length_to_start_end(last.proposals.spans).clamp(0, 1)
        drawn: list[list[tuple[float, float, str, float]]] = [[] for _ in votes]
        columns = (video, shares[video, query], votes[video, query] / samples, words)
        for row, (start, end), vote, captions in zip(*(c.tolist() for c in columns), strict=True):
            drawn[row] += [(start, end, self._vocabulary.sentence(ids), vote) for ids in captions]
        return list(map(SampledCandidates.of, batch["duration"].tolist(), drawn))

    def _best_captions(
        self, memory: Tensor, last: LayerOutput, counts: Tensor, batch: Batch
    ) -> decoding.Captions:
        assert last.proposals is not None
        describe, limit = self._describer(memory, last, batch), self._prepare.max_words
        return decoding.describe_contenders(last.proposals.confidence, counts, describe, limit)

    def _found_subjects(
        self, last: LayerOutput, video: Tensor, query: Tensor, batch: Batch
    ) -> Subjects:
        spans = last.reference if last.proposals is None else last.proposals.spans
        subjects = self._subjects(last).of(video * spans.shape[1] + query)
        return self._with_spans(subjects, spans, query, batch)

    def _describer(self, memory: Tensor, last: LayerOutput, batch: Batch) -> decoding.Describe:
        source = self.descriptor.read(memory, self.generator.pyramid.levels)
        limit, settings = self._prepare.max_words, self._settings.decoding

        def describe(video: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
            subjects = self._found_subjects(last, video, query, batch)
            if settings.beams > 1:
                return decoding.beam_search(self.descriptor, source, subjects, limit, settings)
            words, totals = decoding.sample(self.descriptor, source, subjects, limit, settings)
            return words[:, 0], totals[:, 0]

        return describe


_CONCEPTS_SHOWN = 8
_NOTE = (
    f"Each frame's probability of the video's {_CONCEPTS_SHOWN} likeliest concepts. "
    "A tick marks those that occur in its true captions."
)


def explain(
    settings: Preparation,
    assets: Assets,
    network: McclNetwork,
    video: Video,
    events: Sequence[Event],
) -> list[Panel]:
    if network.detector is None:
        return []
    example = McclPreparer(settings, assets).inputs(video)
    batch = collate([example], network.detector.embeddings.device)
    # The network keeps only the video's probabilities, so the frames' are caught on the way.
    outputs: list[tuple[Tensor, Tensor]] = []
    hook = network.detector.register_forward_hook(lambda _, __, output: outputs.append(output))
    with hook, torch.inference_mode():
        network.enriched_frames(batch)
    by_frame, by_video = (probabilities[0] for probabilities in outputs[0])

    true = {word for event in events for word in assets.vocabulary.split_words(event.sentence)}
    rows: dict[str, Sequence[float]] = {}
    for index in by_video.argsort(descending=True, stable=True)[:_CONCEPTS_SHOWN].tolist():
        concept = assets.concepts[index]
        rows[f"✓ {concept}" if concept in true else concept] = by_frame[:, index].tolist()
    return [HeatMap("Concepts", _NOTE, rows)]
