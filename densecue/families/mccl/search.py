"""Captions by beam search or by sampling. Plain greedy decoding is the descriptor's own.

Shapes: E events, K beams or samples of each, M words, V vocabulary.
"""

import torch
from torch import Tensor

from densecue.families.draws import WORD_TEMPERATURE, drawn_tokens, fixed_draws
from densecue.families.mccl.descriptor import Descriptor, Source, Subjects
from densecue.families.mccl.settings import Search
from densecue.families.mccl.words import END


class _Writer:
    """K captions in the making for each event, as E·K rows."""

    def __init__(
        self,
        descriptor: Descriptor,
        source: Source,
        subjects: Subjects,
        copies: int,
        no_repeat: int,
    ) -> None:
        rows = torch.arange(len(subjects.video), device=subjects.video.device)
        self._descriptor, self._source, self._no_repeat = descriptor, source, no_repeat
        self._context = descriptor.context(source, subjects.of(rows.repeat_interleave(copies)))
        self._state = self._cell = descriptor.blank(len(rows) * copies)
        self.words = rows.new_full((len(rows) * copies, 1), END)
        """With the END that starts them."""

    @property
    def has_ended(self) -> Tensor:
        return (self.words[:, -1] == END) & (self.words.shape[1] > 1)

    def next_log_probabilities(self) -> Tensor:
        """(E·K, V). A caption that has ended goes on with END, at no cost."""
        scores, self._state, self._cell = self._descriptor.advance(
            self._source, self._context, self.words[:, -1], self._state, self._cell
        )
        if self.words.shape[1] == 1:
            scores[:, END] = -torch.inf
        bar_repeats(scores, self.words[:, 1:], self._no_repeat)
        ended = self.has_ended
        scores[ended] = -torch.inf
        scores[ended, END] = 0
        return scores

    def extend(self, words: Tensor, parents: Tensor | slice = slice(None)) -> None:
        self.words = torch.cat([self.words[parents], words[:, None]], dim=1)
        self._state, self._cell = self._state[parents], self._cell[parents]


def bar_repeats(scores: Tensor, words: Tensor, size: int) -> None:
    """Forbid each next word (any, V) that would repeat a run of `size` of the words (any, M)."""
    if 0 < size <= words.shape[1]:
        runs = words.unfold(1, size, 1)
        tail = words[:, None, words.shape[1] - size + 1 :]
        rows, places = (runs[..., :-1] == tail).all(dim=2).nonzero(as_tuple=True)
        scores[rows, runs[rows, places, -1]] = -torch.inf


def beam_search(
    descriptor: Descriptor, source: Source, subjects: Subjects, max_words: int, settings: Search
) -> tuple[Tensor, Tensor]:
    """As `Descriptor.greedy`. Finished captions are ranked by their mean log-probability."""
    events, beams = len(subjects.video), settings.beams
    writer = _Writer(descriptor, source, subjects, beams, settings.no_repeat_ngram)
    first_rows = torch.arange(events, device=writer.words.device)[:, None] * beams
    totals_EK = source.values.new_full((events, beams), -torch.inf)
    totals_EK[:, 0] = 0
    # PDVC's ranking of events leaves out the cost of END.
    of_words = source.values.new_zeros(events * beams)
    for _ in range(max_words):
        scores = writer.next_log_probabilities()
        totals_EK, places = (totals_EK.view(-1, 1) + scores).view(events, -1).topk(beams)
        parents = (first_rows + places // scores.shape[1]).flatten()
        words = (places % scores.shape[1]).flatten()
        of_words = torch.where(words == END, of_words[parents], totals_EK.flatten())
        writer.extend(words, parents)
        if (writer.has_ended | totals_EK.flatten().isinf()).all():
            break
    lengths_EK = (writer.words != END).sum(dim=1).view(events, beams) + 1
    best = first_rows[:, 0] + (totals_EK / lengths_EK).argmax(dim=1)
    padding = (0, max_words + 1 - writer.words.shape[1])
    return torch.nn.functional.pad(writer.words[best, 1:], padding, value=END), of_words[best]


def sample(
    descriptor: Descriptor,
    source: Source,
    subjects: Subjects,
    max_words: int,
    settings: Search,
    samples: int,
) -> Tensor:
    """(E, K, up to M), padded with END. Each event's first caption is its greedy one."""
    events = len(subjects.video)
    writer = _Writer(descriptor, source, subjects, samples, settings.no_repeat_ngram)
    for draws_K in fixed_draws(samples, max_words, writer.words.device):
        scores_EKV = writer.next_log_probabilities().view(events, samples, -1)
        words_EK = drawn_tokens(scores_EKV / WORD_TEMPERATURE, draws_K)
        words_EK[:, 0] = scores_EKV[:, 0].argmax(dim=1)
        writer.extend(words_EK.flatten())
        if writer.has_ended.all():
            break
    return writer.words[:, 1:].unflatten(0, (events, samples))
