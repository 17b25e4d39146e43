"""MCCL's network, and its panel in a report.

A training step has two halves of tensor operations alone, which `train.compile` compiles. Between
them the host matches queries to events, which is the step's only wait for the device.

Shapes: B videos, T frames, F feature width, C concepts, Y decoder layers, N queries, G true events
(padded), S positions, D width.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.consensus import SampledCandidates
from densecue.families.interface import HeatMap, Panel
from densecue.families.layers import drop_channels, span_means
from densecue.families.mccl import decoding, encoder, loss
from densecue.families.mccl.descriptor import Descriptor, Subjects
from densecue.families.mccl.generator import (
    Generator,
    LayerOutput,
    Proposals,
    centre_length_to_start_end,
    proposal_losses,
    start_end_to_centre_length,
)
from densecue.families.mccl.preparer import END, Assets, McclPreparer
from densecue.families.mccl.settings import McclRecipe
from densecue.families.network import (
    Batch,
    Compiler,
    LossTerm,
    Network,
    bucketed,
    collate,
    length_mask,
    on_host,
    to_device,
)
from densecue.schema import Event, Video

# A mean over frames is small beside a query, which has passed a LayerNorm.
_SPAN_GAIN = 3.0
_CONCEPTS_SHOWN = 8
_CONCEPTS_NOTE = (
    f"Each frame's probability of the video's {_CONCEPTS_SHOWN} likeliest concepts. "
    "A tick marks those that occur in its true captions."
)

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
        self._recipe, self._vocabulary = recipe, assets.vocabulary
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

    def enriched_frames(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, Tensor] | None]:
        """Frames (B, T, F) with retrieval and concepts added, and the detector's output."""
        frames = self._input_frames(batch)
        if self._prepare.retrieval.enabled:
            blend = encoder.attend_to_captions(frames, batch["retrieved"].float())
            frames = frames + blend if self._settings.fusion == "residual" else blend
        if self.detector is None:
            return frames, None
        by_frame, by_video = self.detector(frames)
        if self._settings.add_concepts_to_frames:
            frames = frames + by_frame @ self.detector.embeddings
        return frames, (by_frame, by_video)

    def _generate(self, frames: Tensor, batch: Batch) -> tuple[Tensor, list[LayerOutput]]:
        memory = self.generator.encode(frames, batch["duration"])
        if not self._settings.true_segments:
            return memory, self.generator.decode(memory)
        # A video without segments keeps one dummy query, since attention needs a key.
        seconds = batch["segment_seconds"]
        seconds = F.pad(seconds, (0, 0, 0, max(0, 1 - seconds.shape[1])))
        shares = (seconds / batch["duration"][:, None, None]).float().clamp(0, 1)
        padding = ~length_mask(batch["segment_count"].clamp(min=1), shares.shape[1])
        return memory, self.generator.decode(memory, start_end_to_centre_length(shares), padding)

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
        frames = self._input_frames(batch)
        edges = centre_length_to_start_end(spans).clamp(0, 1) * frames.shape[1]
        means = self.from_span(span_means(frames, *edges.unbind(-1)))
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
        tensors = bucketed(batch, loss.EVENT_BUCKETS) if compiled else dict(batch)

        unmatched = before(tensors)
        # The host has time for these while the device is still at the first half.
        counts = self.loss_counts(batch)
        if "triplet" in counts:
            samples = self._loss.triplet_samples
            triplets = encoder.sample_triplets(host["concepts"], host["seed"], samples)
            tensors = tensors | to_device({"triplets": triplets}, device)
        costs = unmatched.costs
        if costs is None:
            # Each given segment goes to the query that was made from it.
            videos, events, _ = tensors["spans"].shape
            costs = -torch.eye(events).expand(1, len(self._suffixes), videos, -1, -1)
        matchings = loss.cheapest_matchings(costs, host["event_count"].tolist())
        targets = loss.matched_targets(matchings, host, self._recipe, bool(compiled), device)
        sums = unmatched.sums | after(unmatched, targets, tensors)
        return {
            name: LossTerm(sums[name], count, loss.term_weight(self._loss, name))
            for name, count in counts.items()
        }

    def _before_matching(self, batch: Batch) -> Unmatched:
        frames, concepts = self.enriched_frames(batch)
        memory, outputs = self._generate(frames, batch)
        last, sums = outputs[-1], {}
        location = cosines = costs = None
        if self.meanings is not None:
            layers = zip(self.meanings, outputs, strict=True)
            meanings = torch.stack([to_text(output.queries) for to_text, output in layers])
            cosines = loss.pairwise_cosines(meanings, batch["caption_embeddings"])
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
        by_video = None if concepts is None else concepts[1]
        return Unmatched(memory, subjects, by_video, contrasted, location, cosines, costs, sums)

    def _after_matching(self, unmatched: Unmatched, targets: loss.Targets, batch: Batch) -> Sums:
        matchings = targets.matchings
        by_layer = loss.matched_losses(unmatched.location, unmatched.cosines, matchings, self._loss)
        by_layer["caption"] = self._caption_losses(unmatched, targets, batch)
        sums = self._by_layer(by_layer)
        if unmatched.contrasted is not None:
            is_matched = matchings[loss.describing_matching(self._loss), -1].any(dim=-1)
            sums["contrast"] = loss.contrast_loss(*unmatched.contrasted, is_matched)
        sums.update(self._concept_losses(unmatched.video_concepts, batch))
        return sums

    def _by_layer(self, stacked: dict[str, Tensor]) -> Sums:
        """A name for each layer's sum (Y,)."""
        return {
            name + suffix: total
            for name, totals in stacked.items()
            for suffix, total in zip(self._suffixes, totals.unbind(), strict=True)
        }

    def _caption_losses(self, unmatched: Unmatched, targets: loss.Targets, batch: Batch) -> Tensor:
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
            embeddings, margin = self.detector.embeddings, self._loss.triplet_margin
            losses = encoder.triplet_losses(probabilities, batch["triplets"], embeddings, margin)
            sums["triplet"] = (losses * encoder.has_triplets(labels)).sum()
        return sums

    def predict(self, batch: Batch) -> list[list[Event]]:
        memory, outputs = self._generate(self.enriched_frames(batch)[0], batch)
        last = outputs[-1]
        if last.proposals is None:
            grid = last.queries.shape[:2]
            video, query = last.queries.new_ones(grid).nonzero(as_tuple=True)
            described = self._search(memory).best(self._found_subjects(last, video, query, batch))
            words, total = (part.unflatten(0, grid) for part in described)
            confidence = (total / (words != END).sum(dim=2)).exp()
            seconds = batch["segment_seconds"].tolist()
            chosen = [list(range(count)) for count in batch["segment_count"].tolist()]
        else:
            counts = decoding.event_counts(last.proposals, self._settings.min_events)
            words, scores = self._best_captions(memory, last, counts, batch)
            shares = centre_length_to_start_end(last.proposals.spans).clamp(0, 1)
            seconds = (shares * batch["duration"][:, None, None]).tolist()
            confidence = loss.event_probability(last.proposals.confidence)
            ranked = zip(decoding.chosen_queries(scores, counts), seconds, strict=True)
            chosen = [sorted(best, key=spans.__getitem__) for best, spans in ranked]
        videos = zip(chosen, seconds, words.tolist(), confidence.tolist(), strict=True)
        sentence = self._vocabulary.sentence
        return [
            [Event(spans[q][0], spans[q][1], sentence(ids[q]), sure[q]) for q in queries]
            for queries, spans, ids, sure in videos
        ]

    def candidates(self, batch: Batch, samples: int) -> list[SampledCandidates]:
        memory, outputs = self._generate(self.enriched_frames(batch)[0], batch)
        last = outputs[-1]
        assert last.proposals is not None
        votes = decoding.query_votes(last.proposals)
        video, query = votes.nonzero(as_tuple=True)
        subjects = self._found_subjects(last, video, query, batch)
        words, _ = self._search(memory).sample(subjects, samples)
        shares = centre_length_to_start_end(last.proposals.spans).clamp(0, 1)
        drawn: list[list[tuple[float, float, str, float]]] = [[] for _ in votes]
        columns = (video, shares[video, query], votes[video, query] / samples, words)
        for row, (start, end), vote, captions in zip(*(c.tolist() for c in columns), strict=True):
            drawn[row] += [(start, end, self._vocabulary.sentence(ids), vote) for ids in captions]
        return list(map(SampledCandidates.of, batch["duration"].tolist(), drawn))

    def _search(self, memory: Tensor) -> decoding.CaptionSearch:
        source = self.descriptor.read(memory, self.generator.pyramid.levels)
        limit, settings = self._prepare.max_words, self._settings.decoding
        return decoding.CaptionSearch(self.descriptor, source, limit, settings)

    def _best_captions(
        self, memory: Tensor, last: LayerOutput, counts: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        assert last.proposals is not None
        search, confidence = self._search(memory), last.proposals.confidence

        def describe(video: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
            return search.best(self._found_subjects(last, video, query, batch))

        return decoding.describe_contenders(confidence, counts, describe, search.max_words)

    def _found_subjects(
        self, last: LayerOutput, video: Tensor, query: Tensor, batch: Batch
    ) -> Subjects:
        spans = last.reference if last.proposals is None else last.proposals.spans
        subjects = self._subjects(last).of(video * spans.shape[1] + query)
        return self._with_spans(subjects, spans, query, batch)


@torch.inference_mode()
def explain(
    preparer: McclPreparer, network: McclNetwork, video: Video, events: Sequence[Event]
) -> list[Panel]:
    batch = collate([preparer.inputs(video)], network.descriptor.output.weight.device)
    _, detected = network.enriched_frames(batch)
    if detected is None:
        return []
    (by_frame,), (by_video,) = detected
    is_true = preparer.concept_labels([event.sentence for event in events])
    rows: dict[str, Sequence[float]] = {}
    for index in by_video.argsort(descending=True, stable=True)[:_CONCEPTS_SHOWN].tolist():
        concept = preparer.assets.concepts[index]
        rows[f"✓ {concept}" if is_true[index] else concept] = by_frame[:, index].tolist()
    return [HeatMap("Concepts", _CONCEPTS_NOTE, rows)]
