"""T5's span corruption, applied to the speech."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from densecue.families.sali4vid.settings import Loss
from densecue.families.sali4vid.vocabulary import EOS


@dataclass(frozen=True)
class SpanCorruption:
    """Lengths include the EOS, which is never corrupted."""

    settings: Loss
    sentinels: Sequence[int]

    def target_length(self, speech_length: int) -> int:
        """The length of the target that `corrupt` will give, or 0 if there is too little speech."""
        if speech_length < 3:
            return 0
        return sum(self._hidden_tokens_and_spans(speech_length - 1)) + 1

    def corrupt(self, speech: Sequence[int], seed: int) -> tuple[list[int], list[int]]:
        """The speech with a sentinel in place of each hidden span, and the target to restore it."""
        tokens, rng = list(speech[:-1]), np.random.default_rng(seed)
        hidden, spans = self._hidden_tokens_and_spans(len(tokens))
        # One more part than there are spans, and a token lent to each outer part so that it may be
        # empty: a span can then lie anywhere, the two ends included.
        shown_lengths = _random_parts(len(tokens) - hidden + 2, spans + 1, rng)
        shown_lengths[0] -= 1
        hidden_lengths = _random_parts(hidden, spans, rng)

        corrupted, target, position = [], [], 0
        for span, length in enumerate(hidden_lengths):
            start = position + shown_lengths[span]
            corrupted += [*tokens[position:start], self.sentinels[span]]
            position = start + length
            target += [self.sentinels[span], *tokens[start:position]]
        return [*corrupted, *tokens[position:], EOS], [*target, EOS]

    def _hidden_tokens_and_spans(self, tokens: int) -> tuple[int, int]:
        hidden = min(max(round(tokens * self.settings.noise_density), 1), tokens - 1)
        spans = max(round(hidden / self.settings.mean_noise_span), 1)
        return hidden, min(spans, tokens - hidden, len(self.sentinels))


def _random_parts(total: int, parts: int, rng: np.random.Generator) -> list[int]:
    """Positive lengths that sum to `total`, with every such split equally likely."""
    cuts = np.sort(rng.choice(total - 1, parts - 1, replace=False)) + 1
    return list(np.diff([0, *cuts, total]).tolist())
