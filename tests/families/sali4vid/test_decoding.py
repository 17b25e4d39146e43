import pytest
import torch

from densecue.families.sali4vid.decoding import EventRules
from densecue.families.sali4vid.settings import Decoding
from densecue.families.sali4vid.vocabulary import EOS, PAD, Vocabulary, fit_word_tokenizer

VOCABULARY = Vocabulary.of(fit_word_tokenizer(["chop fry"]), 4, None)
WORDS = {3, 4}
T0, T1, T2, T3 = range(VOCABULARY.first_time, len(VOCABULARY))


@pytest.mark.parametrize(
    ("settings", "so_far", "favourite", "expected"),
    [
        ({"min_events": 1}, [], 3, {T0, T1, T2}),
        ({"min_events": 1}, [T1], EOS, {T2, T3}),
        ({"min_events": 1}, [T0, T1], EOS, WORDS),
        ({"min_events": 1}, [T0, T1, 3], EOS, {EOS, *WORDS, T0, T1, T2}),
        ({"min_events": 2}, [T0, T1, 3], 3, {*WORDS, T0, T1, T2}),
        ({"min_events": 2}, [T0, T1, 3], EOS, {T0, T1, T2}),
        ({"min_events": 2, "allow_overlap": False}, [T0, T1, 3], EOS, {T1, T2}),
        ({"min_events": 2, "allow_overlap": False}, [T0, T3, 3], EOS, {EOS, *WORDS}),
        ({"allow_overlap": False}, [], 3, {EOS, T0, T1, T2}),
    ],
)
def test_what_may_come_next(settings, so_far, favourite, expected):
    scores = torch.zeros(1, len(VOCABULARY))
    scores[0, favourite] = 1
    ruled = EventRules(Decoding(**settings), VOCABULARY)(torch.tensor([[PAD, *so_far]]), scores)
    assert set(ruled[0].isfinite().nonzero()[:, 0].tolist()) == expected
    assert ruled.exp().sum() == pytest.approx(1)
