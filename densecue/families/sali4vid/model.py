"""Sali4Vid: T5's decoder over the video, the retrieved captions and the speech (Eq. 11).

Shapes: B videos, T frames, F feature width, D T5's width, S speech tokens, L target tokens,
M memory entries (frames, then segments, then speech).
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from densecue.decoding.candidates import SampledCandidates
from densecue.errors import InputError
from densecue.families.network import Batch, Compiler, LossTerm, Network
from densecue.families.sali4vid import t5_passes
from densecue.families.sali4vid.assets import Assets
from densecue.families.sali4vid.checkpoint_import import read_vid2seq
from densecue.families.sali4vid.decoding import beam_search, sample
from densecue.families.sali4vid.denoising import SpanCorruption
from densecue.families.sali4vid.diagnostics import attention_diagnostics
from densecue.families.sali4vid.grounding import Grounder, Guide, pointed
from densecue.families.sali4vid.groups import indices, length_groups, padded
from densecue.families.sali4vid.learned_saliency import LearnedSaliency, saliency_losses
from densecue.families.sali4vid.sequence import tokens_to_events
from densecue.families.sali4vid.settings import Sali4VidRecipe
from densecue.families.sali4vid.t5_passes import Memory
from densecue.families.sali4vid.temporal_encoder import TemporalEncoder, width_adapter
from densecue.families.sali4vid.text_model import build_t5, rescale_time_embeddings
from densecue.families.sali4vid.vocabulary import PAD
from densecue.schema import Event

_NEW_IN_STAGE_2 = "retrieval_to_text."
_NOT_IN_VID2SEQ = (_NEW_IN_STAGE_2, "saliency.", "grounder.")
_VOCABULARY = "vocabulary_fingerprint"


class _Lesson(NamedTuple):
    """Tokens for the decoder to write about one video of the batch, given some speech."""

    row: int
    speech: list[int]
    target: list[int]


class Sali4Vid(Network):
    vocabulary_fingerprint: Tensor

    def __init__(self, recipe: Sali4VidRecipe, assets: Assets, pretrained: bool) -> None:
        super().__init__()
        self._prepare, self._settings, self._loss = recipe.prepare, recipe.model, recipe.loss
        self._vocabulary = assets.vocabulary
        self._corruption = SpanCorruption(recipe.loss, assets.vocabulary.sentinels)
        self.t5: Any = build_t5(
            recipe.model, assets, recipe.prepare.text.t5 if pretrained else None
        )
        text_width = self.t5.config.d_model
        self.temporal = TemporalEncoder(recipe.model, recipe.prepare.frames, assets.feature_width)
        self.video_to_text = width_adapter(recipe.model.temporal.width, text_width)
        self.retrieval_to_text = None
        if recipe.prepare.retrieval.enabled:
            self.retrieval_to_text = nn.Linear(assets.feature_width, text_width)
        self.saliency = self.grounder = None
        if recipe.model.learned_saliency:
            self.saliency = LearnedSaliency(recipe.model.temporal.width, text_width)
        if recipe.model.grounding.enabled:
            self.grounder = Grounder(
                recipe.model.grounding, assets.vocabulary, assets.feature_width, self.t5
            )
        # Two vocabularies of one size would otherwise pass for each other.
        self.register_buffer(_VOCABULARY, torch.tensor(int(self._vocabulary.fingerprint[:15], 16)))

    def forward(self, batch: Batch) -> dict[str, LossTerm]:
        # All that the host must know is read first, so that a GPU is not waited for later.
        counts, speech = self.loss_counts(batch), _unpadded(batch, "speech")
        pairs = enumerate(zip(speech, _unpadded(batch, "target"), strict=True))
        lessons = {"caption": [_Lesson(row, *pair) for row, pair in pairs]}
        if self._loss.denoising_weight:
            lessons["denoising"] = [
                _Lesson(row, *self._corruption.corrupt(speech[row], seed))
                for row, seed in enumerate(batch["seed"].tolist())
                if self._corruption.target_length(len(speech[row]))
            ]
        # The weights are made from the true events, so only training may see them.
        reweight = self.training and self._prepare.saliency.enabled
        seen, saliency_BT = self._encode(batch, batch["saliency"] if reweight else None)
        sums = {
            # Restoring speech has no spans to be grounded in.
            name: self._summed_cross_entropy(seen, own, batch if name == "caption" else None)
            for name, own in lessons.items()
        }
        if saliency_BT is not None:
            frames = saliency_BT.shape[1]
            masks = _mask(batch["frame_count"], frames), _padded_to(batch["in_event"], frames)
            sums["saliency"] = saliency_losses(saliency_BT, *masks).sum()
        weights = {
            "caption": 1.0,
            "denoising": self._loss.denoising_weight,
            "saliency": self._loss.saliency_weight,
        }
        return {name: LossTerm(total, counts[name], weights[name]) for name, total in sums.items()}

    def loss_counts(self, batch: Batch) -> dict[str, float]:
        counts = {"caption": float(batch["target_length"].sum())}
        if self._loss.denoising_weight:
            lengths = batch["speech_length"].tolist()
            counts["denoising"] = float(sum(map(self._corruption.target_length, lengths)))
        if self.saliency is not None:
            counts["saliency"] = float(len(batch["target_length"]))
        return counts

    def predict(self, batch: Batch) -> list[list[Event]]:
        columns = (*self.search(batch), batch["duration"])
        return [
            tokens_to_events(tokens, duration, self._vocabulary, running)
            for tokens, running, duration in zip(*(c.tolist() for c in columns), strict=True)
        ]

    def search(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each video's best tokens, padded, and their running log-probability."""
        return beam_search(self.t5, *self._memory(batch), self._settings.decoding, self._vocabulary)

    def candidates(self, batch: Batch, samples: int) -> list[SampledCandidates]:
        settings, vocabulary = self._settings.decoding, self._vocabulary
        tokens_BKL = sample(self.t5, *self._memory(batch), settings, vocabulary, samples)
        # A time was rounded down to its bin, so the middle of the bin is the better guess.
        late = 0.5 / (vocabulary.time_bins - 1)
        return [
            SampledCandidates.of(
                duration,
                (
                    (e.start + late, min(e.end + late, 1.0), e.sentence, 1 / samples)
                    for tokens in sequences
                    for e in tokens_to_events(tokens, 1.0, vocabulary)
                ),
            )
            for sequences, duration in zip(
                tokens_BKL.tolist(), batch["duration"].tolist(), strict=True
            )
        ]

    def diagnostics(self, batch: Batch) -> dict[str, LossTerm]:
        frames_BTF, visible_BT = self._frames(batch)
        frames = frames_BTF.shape[1]
        return attention_diagnostics(
            self.temporal.last_attention(frames_BTF, visible_BT),
            _mask(batch["frame_count"], frames),
            _padded_to(batch["in_event"], frames),
        )

    def after_step(self) -> None:
        rescale_time_embeddings(self.t5, self._vocabulary.first_time)

    def compile_step(self, compile: Compiler) -> None:
        for block in self.temporal.blocks:
            block.forward = compile(block.forward)

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        rates = {
            _NEW_IN_STAGE_2: self._settings.retrieval_lr,
            "grounder.": self._settings.grounding.lr,
        }
        trained = [(name, p) for name, p in self.named_parameters() if p.requires_grad]
        groups = [{"params": [p for n, p in trained if not n.startswith(tuple(rates))], "lr": lr}]
        for prefix, rate in rates.items():
            if own := [p for name, p in trained if name.startswith(prefix)]:
                groups.append({"params": own, "lr": rate})
        return groups

    def start_from(self, weights: Mapping[str, Tensor], source: str) -> None:
        own = self.vocabulary_fingerprint
        if not torch.equal(weights.get(_VOCABULARY, own), own):
            raise InputError(
                f"the model in {source} has another vocabulary. Use its prepare.text settings; "
                "a vocabulary that is fitted on the training split needs its data too."
            )
        self.load_weights(weights, source, may_lack=_NOT_IN_VID2SEQ)

    def import_checkpoint(self, path: Path) -> None:
        conflicts = {
            "model.mask_padding=false": self._settings.mask_padding,
            "prepare.centre_features=false": self._prepare.centre_features,
            "prepare.text.vocabulary=full": self._prepare.text.vocabulary != "full",
        }
        if needed := [setting for setting, conflict in conflicts.items() if conflict]:
            raise InputError(
                f"init_from={path}: set {' '.join(needed)}, as Vid2Seq's models were trained so"
            )
        weights = read_vid2seq(path, tied_output=self.t5.lm_head.weight is self.t5.shared.weight)
        self.load_weights(weights, str(path), may_lack=(*_NOT_IN_VID2SEQ, _VOCABULARY))

    def _frames(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The frames, and which of them may be attended to."""
        frames_BTF = batch["frames"]
        if self._settings.mask_padding:
            return frames_BTF, _mask(batch["frame_count"], frames_BTF.shape[1])
        # Padding that is attended to must not depend on the longest video of the batch.
        frames_BTF = _padded_to(frames_BTF, self._prepare.frames)
        return frames_BTF, frames_BTF.new_ones(frames_BTF.shape[:2], dtype=torch.bool)

    def _encode(
        self, batch: Batch, weights_BT: Tensor | None = None
    ) -> tuple[Memory, Tensor | None]:
        """The frames, the retrieved captions and any learned saliency; and that saliency."""
        frames_BTF, visible_BT = self._frames(batch)
        encoded = self.temporal(frames_BTF, visible_BT)
        saliency_BT = (
            self.saliency(encoded, visible_BT, self.temporal.again) if self.saliency else None
        )
        if weights_BT is not None:
            encoded = encoded * _padded_to(weights_BT, encoded.shape[1])[:, :, None]
        if self.training and self._settings.video_scale != 1:
            encoded = encoded * self._settings.video_scale
        seen = Memory(self.video_to_text(encoded), visible_BT)
        if self.retrieval_to_text is not None:
            retrieved = self.retrieval_to_text(batch["retrieved"])
            seen = seen.joined(Memory(retrieved, _mask(batch["segment_count"], retrieved.shape[1])))
        if self.saliency is not None and saliency_BT is not None:
            seen = seen.joined(Memory(self.saliency.to_text(saliency_BT[..., None]), visible_BT))
        return seen, saliency_BT

    def _guide(
        self, batch: Batch, rows: Tensor | slice, speech_BS: Tensor, heard: Memory, seen: Memory
    ) -> Guide | None:
        if self.grounder is None:
            return None
        frames = batch["frames"][rows], batch["frame_count"][rows]
        guide: Guide = self.grounder(*frames, speech_BS, heard.states_BMD, seen.visible_BM.shape[1])
        return guide

    def _encode_speech(self, speech: Sequence[list[int]]) -> Memory:
        speech_BS = padded(speech, self.t5.device)
        visible_BS, is_padded = speech_BS != PAD, len(set(map(len, speech))) > 1
        # A frozen encoder would still pass gradients to the shared embeddings, at twice the cost.
        is_fixed = self._settings.freeze_speech_encoder and self.grounder is not None
        with torch.set_grad_enabled(torch.is_grad_enabled() and not is_fixed):
            states_BSD = t5_passes.encode(self.t5, speech_BS, visible_BS if is_padded else None)
        return Memory(states_BSD, visible_BS)

    def _memory(self, batch: Batch) -> tuple[Memory, Guide | None]:
        """All that prediction attends to."""
        speech, seen = _unpadded(batch, "speech"), self._encode(batch)[0]
        states_BSD = seen.states_BMD.new_zeros(*batch["speech"].shape, self.t5.config.d_model)
        for rows in length_groups([len(tokens) for tokens in speech], self.t5.device):
            encoded = self._encode_speech([speech[row] for row in rows]).states_BMD
            states_BSD[rows, : encoded.shape[1]] = encoded
        heard = Memory(states_BSD, batch["speech"] != PAD)
        return seen.joined(heard), self._guide(batch, slice(None), batch["speech"], heard, seen)

    def _summed_cross_entropy(
        self, seen: Memory, lessons: Sequence[_Lesson], grounded_in: Batch | None
    ) -> Tensor:
        device = self.t5.device
        if not lessons:
            return torch.zeros((), device=device)
        states, pointers, targets = [], [], []
        for group in length_groups([len(lesson.speech) for lesson in lessons], device):
            numbers, speech, target = zip(*(lessons[number] for number in group), strict=True)
            rows, heard = indices(numbers, device), self._encode_speech(speech)
            memory = Memory(*(part[rows] for part in seen)).joined(heard)
            previous_BL = padded([[PAD, *tokens[:-1]] for tokens in target], device)
            # The output layer, T5's widest, gets no padding.
            width = previous_BL.shape[1]
            places = [
                b * width + at for b, tokens in enumerate(target) for at in range(len(tokens))
            ]
            real = indices(places, device)
            if grounded_in and (
                guide := self._guide(grounded_in, rows, padded(speech, device), heard, seen)
            ):
                cues = guide.cues(previous_BL)
                states_BLD = t5_passes.decode(self.t5, previous_BL, memory, cues.before, cues.focus)
                states_BLD = states_BLD + cues.after
                pointers.append(cues.pointer.flatten(0, 1).index_select(0, real))
            else:
                states_BLD = t5_passes.decode(self.t5, previous_BL, memory)
            states.append(states_BLD.flatten(0, 1).index_select(0, real))
            targets += [token for tokens in target for token in tokens]
        logits, wanted = t5_passes.logits(self.t5, torch.cat(states)), indices(targets, device)
        smoothing = self._loss.label_smoothing
        if not pointers:
            return functional.cross_entropy(
                logits, wanted, reduction="sum", label_smoothing=smoothing
            )
        # Smoothing stays with T5's own logits: the pointer rules some times out altogether.
        grounded = functional.cross_entropy(
            pointed(logits, torch.cat(pointers)), wanted, reduction="sum"
        )
        return (1 - smoothing) * grounded - smoothing * logits.log_softmax(dim=1).mean(dim=1).sum()


def _mask(lengths_B: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=lengths_B.device) < lengths_B[:, None]


def _padded_to(values: Tensor, size: int) -> Tensor:
    """Zeros added along the second axis."""
    return functional.pad(values, (0, 0) * (values.ndim - 2) + (0, size - values.shape[1]))


def _unpadded(batch: Batch, name: str) -> list[list[int]]:
    pairs = zip(batch[name].tolist(), batch[f"{name}_length"].tolist(), strict=True)
    return [tokens[:length] for tokens, length in pairs]
