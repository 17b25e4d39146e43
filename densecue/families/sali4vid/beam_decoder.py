"""T5's decoder a token at a time, with one cache for all the beams of a video.

A video's beams pass through the decoder as the K positions of one sequence. So they share the
memory's keys, and every beam's own keys lie in one list, of which a mask shows each beam its
ancestors. Reordering the beams then moves only that mask.

Shapes: B videos, K beams, L tokens so far, H heads, V tokens.
"""

from typing import Any

import torch
from torch import Tensor

from densecue.families.sali4vid import t5_passes
from densecue.families.sali4vid.attention import as_bias
from densecue.families.sali4vid.grounding import Guide, pointed


class BeamDecoder:
    def __init__(
        self, t5: Any, memory: t5_passes.Memory, beams: int, max_tokens: int, guide: Guide | None
    ) -> None:
        self._t5, self._guide, states = t5, guide, memory.states_BMD
        self._positions_HLL = t5_passes.position_bias(t5.decoder, max_tokens)[0]
        self._memory_bias = as_bias(memory.visible_BM)[:, None, None]
        modules = [block.layer[1].EncDecAttention for block in t5.decoder.block]
        # For each block (2, B, H, entries, width of a head): keys, then values.
        self._memory = [torch.stack(t5_passes.keys_and_values(m, states)) for m in modules]
        shape = (2, len(states), t5.config.num_heads, max_tokens * beams, t5.config.d_kv)
        self._own = [entries.new_empty(shape) for entries in self._memory]
        self._itself_KK = as_bias(torch.eye(beams, device=states.device))
        self._ancestors = states.new_empty(len(states), beams, 0)

    def next_logits(self, tokens_BKL: Tensor) -> Tensor:
        """(B, K, V), after each beam's tokens so far, of which only the last is new."""
        tokens_BK = tokens_BKL[:, :, -1]
        cues = self._guide and self._guide.cues_after(tokens_BKL)
        hidden = self._memory_bias + cues.focus[:, None] if cues else self._memory_bias
        videos, beams = tokens_BK.shape
        start = self._ancestors.shape[2]
        end, step = start + beams, start // beams
        self._ancestors = torch.cat([self._ancestors, self._itself_KK.expand(videos, -1, -1)], 2)
        positions = self._positions_HLL[:, step, : step + 1].repeat_interleave(beams, dim=1)
        bias = self._ancestors[:, None] + positions[:, None]

        def to_ancestors(block: int, module: Any, normed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            keys, values = self._own[block][:, :, :, :end]
            keys[:, :, start:], values[:, :, start:] = t5_passes.keys_and_values(module, normed)
            return keys, values, bias

        def to_memory(block: int, _: Any, __: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            keys, values = self._memory[block]
            return keys, values, hidden

        states = t5_passes.run_stack(
            self._t5.decoder,
            tokens_BK,
            to_ancestors,
            to_memory,
            added_BLD=cues.before if cues else None,
        )
        if not cues:
            return t5_passes.logits(self._t5, states)
        return pointed(t5_passes.logits(self._t5, states + cues.after), cues.pointer)

    def follow(self, parents_BK: Tensor) -> None:
        """Make each beam the continuation of its parent."""
        self._ancestors = self._ancestors.take_along_dim(parents_BK[:, :, None], dim=1)

    def keep(self, videos: Tensor) -> None:
        """Go on with only these rows."""
        self._ancestors, self._memory_bias = self._ancestors[videos], self._memory_bias[videos]
        self._guide = self._guide and self._guide.of(videos)
        used = self._ancestors.shape[2]
        for block, own in enumerate(self._own):
            self._memory[block] = self._memory[block][:, videos]
            own[:, : len(videos), :, :used] = own[:, videos, :, :used]
            self._own[block] = own[:, : len(videos)]
