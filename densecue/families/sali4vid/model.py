"""Sali4Vid's network (Eq. 11), and the import of Vid2Seq's checkpoints.

Shapes: B videos, T frames, F feature width, D T5's width, S speech tokens, L target tokens,
M memory entries (frames, then segments, then speech).
"""

import argparse
import pickle
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from densecue.errors import InputError, raise_problems
from densecue.families.consensus import SampledCandidates
from densecue.families.network import (
    Batch,
    Compiler,
    LossTerm,
    Network,
    bucket,
    length_mask,
    on_host,
    padded_to,
)
from densecue.families.sali4vid import encoder, text_model
from densecue.families.sali4vid.decoding import beam_search, sample
from densecue.families.sali4vid.grounding import Grounder, Guide, pointed
from densecue.families.sali4vid.preparer import Assets
from densecue.families.sali4vid.settings import Sali4VidRecipe
from densecue.families.sali4vid.text_model import IGNORED, Group, Memory, SequencePair, indices
from densecue.families.sali4vid.vocabulary import PAD, SpanCorruption, tokens_to_events
from densecue.schema import Event

# From the names of Vid2Seq's weights to ours.
_BLOCK = r"visual_encoder\.blocks\.(\d+)\."
_RENAMES = {
    r"t5_model\.": "t5.",
    r"proj_v2t\.": "video_to_text.",
    r"visual_encoder\.pos_embed$": "temporal.positions",
    r"visual_encoder\.norm\.": "temporal.norm.",
    _BLOCK + r"norm1\.": r"temporal.blocks.\1.attention_norm.",
    _BLOCK + r"attn\.qkv\.": r"temporal.blocks.\1.qkv.",
    _BLOCK + r"attn\.proj\.": r"temporal.blocks.\1.attention_out.",
    _BLOCK + r"norm2\.": r"temporal.blocks.\1.mlp_norm.",
    _BLOCK + r"mlp\.fc1\.": r"temporal.blocks.\1.mlp_in.",
    _BLOCK + r"mlp\.fc2\.": r"temporal.blocks.\1.mlp_out.",
}
_EMBEDDINGS = "t5.shared.weight"
_EMBEDDING_COPIES = ("t5.encoder.embed_tokens.weight", "t5.decoder.embed_tokens.weight")
_OUTPUT_LAYER = "t5.lm_head.weight"
_VOCABULARY = "vocabulary_fingerprint"
_FEWEST_SEGMENTS = 32


class Sali4Vid(Network):
    OPTIONAL_PARTS = ("retrieval_to_text", "saliency", "grounder")

    def __init__(self, recipe: Sali4VidRecipe, assets: Assets, pretrained: bool) -> None:
        super().__init__()
        self._prepare, self._settings, self._loss = recipe.prepare, recipe.model, recipe.loss
        self._vocabulary, self._is_compiled = assets.vocabulary, False
        self._corruption = SpanCorruption(recipe.loss, assets.vocabulary.sentinels)
        model, features, width = recipe.model, assets.feature_width, recipe.model.temporal.width
        weights = recipe.prepare.text.t5 if pretrained else None
        self.t5: Any = text_model.build_t5(model, assets, weights)
        text_width = self.t5.config.d_model
        self.temporal = encoder.TemporalEncoder(model, recipe.prepare.frames, features)
        self.video_to_text = encoder.width_adapter(width, text_width)
        self.retrieval_to_text = self.saliency = self.grounder = None
        if recipe.prepare.retrieval.enabled:
            self.retrieval_to_text = nn.Linear(features, text_width)
        if model.learned_saliency:
            self.saliency = encoder.LearnedSaliency(width, text_width)
        if model.grounding.enabled:
            self.grounder = Grounder(model.grounding, assets.vocabulary, features, self.t5)
        # Nothing reads it, but stored weights have it and are loaded strictly.
        self.register_buffer(_VOCABULARY, torch.tensor(0))

    def forward(self, batch: Batch) -> dict[str, LossTerm]:
        counts, pairs = self.loss_counts(batch), self._sequence_pairs(on_host(batch))
        is_bucketed, device = self._is_compiled and self.training, self.t5.device
        if is_bucketed:
            batch = self._bucketed(batch)
        seen, saliency = self._encode_with_loss(batch)
        terms, weights = {}, {"caption": 1.0, "denoising": self._loss.denoising_weight}
        for name, own in pairs.items():
            total = torch.zeros((), device=device)
            if own:
                if is_bucketed:
                    groups = [text_model.bucketed_group(own, len(batch["frames"]), device)]
                else:
                    groups = text_model.tight_groups(own, device)
                # Restoring speech has no spans to be grounded in.
                is_grounded = name == "caption" and self.grounder is not None
                total = self._summed_cross_entropy(seen, groups, batch if is_grounded else None)
            terms[name] = LossTerm(total, counts[name], weights[name])
        if saliency is not None:
            terms["saliency"] = LossTerm(saliency, counts["saliency"], self._loss.saliency_weight)
        return terms

    def loss_counts(self, batch: Batch) -> dict[str, float]:
        host = on_host(batch)
        counts = {"caption": float(host["target_length"].sum())}
        if self._loss.denoising_weight:
            lengths = host["speech_length"].tolist()
            counts["denoising"] = float(sum(map(self._corruption.target_length, lengths)))
        if self.saliency is not None:
            counts["saliency"] = float(len(host["target_length"]))
        return counts

    def predict(self, batch: Batch) -> list[list[Event]]:
        columns = (*self.search(batch), on_host(batch)["duration"])
        return [
            tokens_to_events(tokens, duration, self._vocabulary, running)
            for tokens, running, duration in zip(*(c.tolist() for c in columns), strict=True)
        ]

    def search(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each video's best tokens, padded, and their running log-probability."""
        return beam_search(self.t5, *self._memory(batch), self._settings.decoding, self._vocabulary)

    def candidates(self, batch: Batch, samples: int) -> list[SampledCandidates]:
        settings = self._settings.decoding.model_copy(update={"beams": samples})
        tokens_BKL = sample(self.t5, *self._memory(batch), settings, self._vocabulary)
        # A time was rounded down to its bin, so the middle of the bin is the better guess.
        late = 0.5 / (self._vocabulary.time_bins - 1)
        videos, vote, durations = [], 1 / samples, on_host(batch)["duration"].tolist()
        for sequences, duration in zip(tokens_BKL.tolist(), durations, strict=True):
            events = [e for own in sequences for e in tokens_to_events(own, 1.0, self._vocabulary)]
            votes = [(e.start + late, min(e.end + late, 1.0), e.sentence, vote) for e in events]
            videos.append(SampledCandidates.of(duration, votes))
        return videos

    def diagnostics(self, batch: Batch) -> dict[str, LossTerm]:
        frames_BTF, visible_BT = self._frames(batch)
        attention = self.temporal.last_attention(frames_BTF, visible_BT)
        masks = _real_and_in_event(batch, frames_BTF.shape[1])
        return encoder.attention_diagnostics(attention, *masks)

    def after_step(self) -> None:
        text_model.rescale_time_embeddings(self.t5, self._vocabulary.first_time)

    def compile_step(self, compile: Compiler) -> None:
        self._is_compiled = True
        # Apart, so that the captions and the denoising share the compiled T5.
        for name in ("_encode_with_loss", "_summed_cross_entropy"):
            setattr(self, name, compile(getattr(self, name)))

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        rates = {
            "retrieval_to_text.": self._settings.retrieval_lr,
            "grounder.": self._settings.grounding.lr,
        }
        trained = [(name, p) for name, p in self.named_parameters() if p.requires_grad]
        groups = [{"params": [p for n, p in trained if not n.startswith(tuple(rates))], "lr": lr}]
        for prefix, rate in rates.items():
            if own := [p for name, p in trained if name.startswith(prefix)]:
                groups.append({"params": own, "lr": rate})
        return groups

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
        weights = _read_vid2seq(path, tied_output=self.t5.lm_head.weight is self.t5.shared.weight)
        own, end = self.weights(), self._vocabulary.first_time
        first = end - self._vocabulary.gained
        for name in weights.keys() & own.keys() & {_EMBEDDINGS, _OUTPUT_LAYER}:
            # The checkpoint has no rows for the gained tokens. Any other misfit is refused by name.
            if (table := weights[name]).shape[1:] == own[name].shape[1:]:
                weights[name] = torch.cat([table[:first], own[name][first:end], table[first:]])
        self.load_weights(weights, str(path), may_lack=(*self.OPTIONAL_PARTS, _VOCABULARY))

    def _sequence_pairs(self, host: Batch) -> dict[str, list[SequencePair]]:
        """For each of T5's loss terms."""
        speech = _unpadded(host, "speech")
        captions = enumerate(zip(speech, _unpadded(host, "target"), strict=True))
        pairs = {"caption": [SequencePair(row, *pair) for row, pair in captions]}
        if self._loss.denoising_weight:
            pairs["denoising"] = [
                SequencePair(row, *self._corruption.corrupt(speech[row], seed))
                for row, seed in enumerate(host["seed"].tolist())
                if self._corruption.target_length(len(speech[row]))
            ]
        return pairs

    def _bucketed(self, batch: Batch) -> Batch:
        """The batch's frames and retrieved captions, in one of a few shapes."""
        sizes = dict.fromkeys(("frames", "saliency", "in_event"), self._prepare.frames)
        if "retrieved" in batch:
            sizes["retrieved"] = bucket(batch["retrieved"].shape[1], _FEWEST_SEGMENTS)
        counts = {name: batch[name] for name in ("frame_count", "segment_count") if name in batch}
        return counts | {n: padded_to(batch[n], size) for n, size in sizes.items() if n in batch}

    def _frames(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The frames, and which of them may be attended to."""
        frames_BTF = batch["frames"]
        if self._settings.mask_padding:
            return frames_BTF, length_mask(batch["frame_count"], frames_BTF.shape[1])
        # Padding that is attended to must not depend on the longest video of the batch.
        frames_BTF = padded_to(frames_BTF, self._prepare.frames)
        return frames_BTF, frames_BTF.new_ones(frames_BTF.shape[:2], dtype=torch.bool)

    def _encode(self, batch: Batch, weighted: bool = False) -> tuple[Memory, Tensor | None]:
        """The frames, the retrieved captions and any learned saliency; and that saliency."""
        frames_BTF, visible_BT = self._frames(batch)
        encoded = self.temporal(frames_BTF, visible_BT)
        saliency_BT = self.saliency(encoded, visible_BT, self.temporal) if self.saliency else None
        if weighted:
            encoded = encoded * padded_to(batch["saliency"], encoded.shape[1])[:, :, None]
        if self.training and self._settings.video_scale != 1:
            encoded = encoded * self._settings.video_scale
        seen = Memory(self.video_to_text(encoded), visible_BT)
        if self.retrieval_to_text is not None:
            is_segment = length_mask(batch["segment_count"], batch["retrieved"].shape[1])
            seen = seen.joined(Memory(self.retrieval_to_text(batch["retrieved"]), is_segment))
        if self.saliency is not None and saliency_BT is not None:
            seen = seen.joined(Memory(self.saliency.to_text(saliency_BT[..., None]), visible_BT))
        return seen, saliency_BT

    def _encode_with_loss(self, batch: Batch) -> tuple[Memory, Tensor | None]:
        """As `_encode` for a batch with targets, with the learned saliency's loss in its place."""
        # The weights are made from the true events, so only training may see them.
        seen, saliency_BT = self._encode(batch, self.training and self._prepare.saliency.enabled)
        if saliency_BT is None:
            return seen, None
        masks = _real_and_in_event(batch, saliency_BT.shape[1])
        return seen, encoder.saliency_losses(saliency_BT, *masks).sum()

    def _guide(
        self, batch: Batch, rows: Tensor | slice, speech_BS: Tensor, heard: Memory, seen: Memory
    ) -> Guide | None:
        if self.grounder is None:
            return None
        frames = batch["frames"][rows], batch["frame_count"][rows]
        guide: Guide = self.grounder(*frames, speech_BS, heard.states_BMD, seen.visible_BM.shape[1])
        return guide

    def _encode_speech(self, speech_BS: Tensor, is_padded: bool) -> Memory:
        visible_BS = speech_BS != PAD
        # A frozen encoder would still pass gradients to the shared embeddings, at twice the cost.
        is_fixed = self._settings.freeze_speech_encoder and self.grounder is not None
        with torch.set_grad_enabled(torch.is_grad_enabled() and not is_fixed):
            states_BSD = text_model.encode(self.t5, speech_BS, visible_BS if is_padded else None)
        return Memory(states_BSD, visible_BS)

    def _memory(self, batch: Batch) -> tuple[Memory, Guide | None]:
        """All that prediction attends to."""
        lengths, seen = on_host(batch)["speech_length"].tolist(), self._encode(batch)[0]
        device = self.t5.device
        states_BSD = torch.zeros(*batch["speech"].shape, self.t5.config.d_model, device=device)
        for group in text_model.length_groups(lengths, device):
            rows, shortest, longest = indices(group, device), lengths[group[0]], lengths[group[-1]]
            encoded = self._encode_speech(batch["speech"][rows, :longest], shortest < longest)
            states_BSD[rows, :longest] = encoded.states_BMD
        heard = Memory(states_BSD, batch["speech"] != PAD)
        return seen.joined(heard), self._guide(batch, slice(None), batch["speech"], heard, seen)

    def _summed_cross_entropy(
        self, seen: Memory, groups: Sequence[Group], grounded_in: Batch | None
    ) -> Tensor:
        states, pointers = [], []
        for group in groups:
            rows, speech_BS, previous_BL = group.rows_B, group.speech_BS, group.previous_BL
            heard = self._encode_speech(speech_BS, group.speech_is_padded)
            memory = Memory(seen.states_BMD[rows], seen.visible_BM[rows]).joined(heard)
            guide = self._guide(grounded_in, rows, speech_BS, heard, seen) if grounded_in else None
            cues = None if guide is None else guide.cues(previous_BL)
            states.append(group.scored(text_model.decode(self.t5, previous_BL, memory, cues)))
            if cues is not None:
                pointers.append(group.scored(cues.pointer))
        logits = text_model.logits(self.t5, torch.cat(states))
        labels = torch.cat([group.labels_N for group in groups])
        smoothing = self._loss.label_smoothing
        if not pointers:
            return functional.cross_entropy(
                logits, labels, ignore_index=IGNORED, reduction="sum", label_smoothing=smoothing
            )
        grounded = functional.cross_entropy(
            pointed(logits, torch.cat(pointers)), labels, ignore_index=IGNORED, reduction="sum"
        )
        # Smoothing stays with T5's own logits: the pointer rules some times out altogether.
        uniform = -(logits.log_softmax(dim=1).mean(dim=1) * (labels != IGNORED)).sum()
        return (1 - smoothing) * grounded + smoothing * uniform


def _real_and_in_event(batch: Batch, frames: int) -> tuple[Tensor, Tensor]:
    return length_mask(batch["frame_count"], frames), padded_to(batch["in_event"], frames)


def _unpadded(host: Batch, name: str) -> list[list[int]]:
    pairs = zip(host[name].tolist(), host[f"{name}_length"].tolist(), strict=True)
    return [tokens[:length] for tokens, length in pairs]


def _read_vid2seq(path: Path, tied_output: bool) -> dict[str, Tensor]:
    """Every weight is renamed, or is checked to be a copy of the embeddings, or is an error."""
    weights, problems = {}, []
    for name, tensor in _read_model(path).items():
        pattern = next((pattern for pattern in _RENAMES if re.match(pattern, str(name))), None)
        if pattern is None or not isinstance(tensor, Tensor):
            problems.append(f"{name} is not a weight of Vid2Seq")
        elif not tensor.isfinite().all():
            problems.append(f"{name} holds NaN or infinity")
        else:
            weights[re.sub(pattern, _RENAMES[pattern], name, count=1)] = tensor
    for name in (*_EMBEDDING_COPIES, *([_OUTPUT_LAYER] if tied_output else [])):
        copy = weights.pop(name, None)
        if copy is not None and not torch.equal(copy, weights.get(_EMBEDDINGS, copy)):
            problems.append(f"{name} differs from {_EMBEDDINGS}, but this T5 ties them")
    raise_problems(f"cannot import {path}", problems)
    return weights


def _read_model(path: Path) -> Mapping[str, object]:
    try:
        # The training arguments lie beside the weights. A Namespace holds values and runs no code.
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        refused = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"it holds a {refused[1]}" if refused else "it is not a torch.save file of tensors"
        raise InputError(
            f"cannot import {path}: {cause}. Only tensors and plain values are unpickled."
        ) from None
    except Exception as error:  # A damaged archive fails in many ways.
        raise InputError(f"cannot read the checkpoint {path}: {error!r}") from None
    if not isinstance(content, dict) or not isinstance(content.get("model"), Mapping):
        raise InputError(f"{path} is not a Vid2Seq checkpoint: it has no `model` entry of weights")
    model: Mapping[str, object] = content["model"]
    return model
