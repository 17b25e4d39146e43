"""MCCL's network.

Shapes: B videos, T frames, F feature width, C concepts, N queries, S positions, D width.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.mccl import concepts, decoding, loss
from densecue.families.mccl.assets import Assets
from densecue.families.mccl.descriptor import Descriptor, Subjects
from densecue.families.mccl.generator import Generator, LayerOutput
from densecue.families.mccl.matching import Pairs
from densecue.families.mccl.settings import McclRecipe
from densecue.families.mccl.spans import centre_length_to_start_end, start_end_to_centre_length
from densecue.families.network import Batch, LossTerm, Network
from densecue.schema import Event


class McclNetwork(Network):
    def __init__(self, recipe: McclRecipe, assets: Assets) -> None:
        super().__init__()
        self._prepare, self._settings, self._loss = recipe.prepare, recipe.model, recipe.loss
        self._vocabulary = assets.vocabulary
        width, layers = assets.feature_width, recipe.model.decoder_layers
        self.generator = Generator(width, recipe.prepare.frames, recipe.model)
        self.descriptor = Descriptor(len(assets.vocabulary), recipe.model)
        self.detector = None
        if recipe.prepare.concepts.enabled:
            self.detector = concepts.ConceptDetector(width, assets.concept_priors)
        self.meanings = None
        if recipe.loss.matching != "location":
            self.meanings = nn.ModuleList(
                nn.Linear(recipe.model.width, width) for _ in range(layers)
            )
        # The last layer's terms have the plain names.
        self._suffixes = [f"_layer{number}" for number in range(1, layers)] + [""]

    def start_from(self, weights: Mapping[str, Tensor], source: str) -> None:
        # Only `location` matching has no maps to the text width, and a run may change matching.
        if self.meanings is None:
            weights = {k: v for k, v in weights.items() if not k.startswith("meanings.")}
        self.load_weights(weights, source, may_lack=("meanings.",))

    def repeated_blocks(self) -> list[nn.Module]:
        return [*self.generator.encoder, *self.generator.decoder]

    def enriched_frames(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Frames (B, T, F) with retrieval and concepts added, and the videos' concepts (B, C)."""
        frames = batch["frames"].float()
        if self._prepare.retrieval.enabled:
            blend = concepts.attend_to_captions(frames, batch["retrieved"].float())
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
        slots = torch.arange(shares.shape[1], device=shares.device)
        padding = slots >= batch["segment_count"][:, None].clamp(min=1)
        spans = start_end_to_centre_length(shares)
        return memory, self.generator.read_segments(memory, spans, padding)

    def _subjects(self, output: LayerOutput, video: Tensor, query: Tensor) -> Subjects:
        reference = output.reference[video, query]
        step = self.generator.pyramid.levels.step(reference, self._settings.points)
        return Subjects(video, output.queries[video, query], reference[:, 0], step)

    def loss_counts(self, batch: Batch) -> dict[str, float]:
        events = batch["event_count"]
        true_segments = self._settings.true_segments
        pairs = events if true_segments else events.clamp(max=self._settings.queries)
        videos, matched = float(len(events)), float(pairs.sum())
        counts = {
            name + suffix: videos if name == "count" else matched
            for suffix in self._suffixes
            for name in loss.layer_term_names(self._loss, true_segments)
        }
        if self.detector is not None:
            counts["mil"] = videos
            if self._loss.triplet_samples:
                counts["triplet"] = float(concepts.has_triplets(batch["concepts"]).sum())
        return counts

    def forward(self, batch: Batch) -> dict[str, LossTerm]:
        frames, video_concepts = self.enriched_frames(batch)
        memory, outputs = self._generate(frames, batch)
        by_layer, described = [], []
        for layer, output in enumerate(outputs):
            cosines = None
            if self.meanings is not None:
                meanings = self.meanings[layer](output.queries)
                cosines = loss.caption_cosines(meanings, batch["caption_embeddings"])
            layer_sums, pairs = loss.layer_losses(output.proposals, cosines, batch, self._loss)
            by_layer.append(layer_sums)
            described.append(pairs)
        captions = self._caption_losses(memory, outputs, described, batch)

        groups = [("", self._concept_losses(video_concepts, batch))]
        for suffix, layer_sums, caption in zip(self._suffixes, by_layer, captions, strict=True):
            groups.append((suffix, {"caption": caption, **layer_sums}))
        counts, weights = self.loss_counts(batch), loss.term_weights(self._loss)
        return {
            name + suffix: LossTerm(total, counts[name + suffix], weights[name])
            for suffix, sums in groups
            for name, total in sums.items()
        }

    def _caption_losses(
        self, memory: Tensor, outputs: list[LayerOutput], described: list[Pairs], batch: Batch
    ) -> Tensor:
        """Each layer's summed caption loss, from one pass of the descriptor over all layers."""
        parts = [
            self._subjects(o, p.video, p.query) for o, p in zip(outputs, described, strict=True)
        ]
        subjects = Subjects.joined(parts)
        targets = subjects.video, torch.cat([pairs.event for pairs in described])
        losses = self.descriptor.caption_losses(
            self.descriptor.read(memory, self.generator.pyramid.levels),
            subjects,
            batch["words"][targets],
            batch["caption_lengths"][targets],
        )
        return losses.view(len(outputs), -1).sum(dim=1)

    def _concept_losses(self, probabilities: Tensor | None, batch: Batch) -> dict[str, Tensor]:
        if self.detector is None or probabilities is None:
            return {}
        labels = batch["concepts"]
        sums = {"mil": concepts.mil_losses(probabilities, labels).sum()}
        if self._loss.triplet_samples:
            samples = concepts.sample_triplets(labels, batch["seed"], self._loss.triplet_samples)
            losses = concepts.triplet_losses(
                probabilities, *samples, self.detector.embeddings, self._loss.triplet_margin
            )
            sums["triplet"] = (losses * concepts.has_triplets(labels)).sum()
        return sums

    def predict(self, batch: Batch) -> list[list[Event]]:
        memory, outputs = self._generate(self.enriched_frames(batch)[0], batch)
        last = outputs[-1]
        if last.proposals is None:
            grid = last.queries.shape[:2]
            everything = last.queries.new_ones(grid).nonzero(as_tuple=True)
            words = self._describer(memory, last)(*everything)[0].unflatten(0, grid)
            seconds = batch["segment_seconds"].tolist()
            chosen = [list(range(count)) for count in batch["segment_count"].tolist()]
        else:
            counts = decoding.event_counts(last.proposals, self._settings.min_events)
            captions = self._best_captions(memory, last, counts)
            shares = centre_length_to_start_end(last.proposals.spans).clamp(0, 1)
            words, seconds = captions.words, (shares * batch["duration"][:, None, None]).tolist()
            ranked = decoding.chosen_queries(captions.scores, counts)
            chosen = [
                sorted(best, key=s.__getitem__) for best, s in zip(ranked, seconds, strict=True)
            ]
        return [
            [Event(spans[q][0], spans[q][1], self._vocabulary.sentence(ids[q])) for q in queries]
            for queries, spans, ids in zip(chosen, seconds, words.tolist(), strict=True)
        ]

    def _best_captions(
        self, memory: Tensor, last: LayerOutput, counts: Tensor
    ) -> decoding.Captions:
        assert last.proposals is not None
        describe, limit = self._describer(memory, last), self._prepare.max_words
        return decoding.describe_contenders(last.proposals.confidence, counts, describe, limit)

    def _describer(self, memory: Tensor, last: LayerOutput) -> decoding.Describe:
        source = self.descriptor.read(memory, self.generator.pyramid.levels)
        return lambda video, query: self.descriptor.greedy(
            source, self._subjects(last, video, query), self._prepare.max_words
        )
