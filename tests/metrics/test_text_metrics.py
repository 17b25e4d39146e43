"""Each caption metric against pycocoevalcap's, on corpora far odder than real ones."""

import random
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pycocoevalcap.meteor.meteor import Meteor

from densecue.metrics.meteor import corpus_meteor, meteor
from densecue.metrics.text_metrics import bleu, cider, rouge_l
from tests.metrics.reference import as_coco, caption_scores

captions = st.lists(st.sampled_from(["a", "b", "c", "d", "1\xa01/2"]), max_size=9).map(" ".join)


@settings(deadline=None, max_examples=200)
@given(st.lists(st.tuples(captions, captions), min_size=1, max_size=5), st.integers(0, 3))
def test_bleu_rouge_and_cider_equal_pycocoevalcaps(pairs, repeated):
    assume(any(reference for _, reference in pairs))  # Its CIDEr crashes otherwise.
    pairs = pairs + pairs[:repeated]
    corpus = Counter(pairs)
    ours = [*bleu(corpus), rouge_l(corpus), cider(corpus)]
    assert ours == pytest.approx(caption_scores(pairs), rel=1e-9, abs=1e-12)


@pytest.mark.slow
def test_meteor_equals_the_jars_own_arithmetic(meteor_process):
    rng = random.Random(0)
    phrases = ["a man", "the guy", "runs", "running", "is able to", "can", "big", "large", "?!"]
    phrases += ["1\xa01/2", "stir-fry", "u.s.", "-lrb-", "n't", "<unk>", "abc123!@#", "| | |"]

    def caption():
        return " ".join(rng.choices(phrases, k=rng.randint(0, 5)))

    corpora = [[(caption(), caption()) for _ in range(rng.randint(1, 5))] for _ in range(150)]
    corpora += [[*corpus, (corpus[0][0],) * 2, corpus[0]] for corpus in corpora[:50]]
    alignments = meteor_process.align(pair for corpus in corpora for pair in corpus)
    stock = Meteor()
    for corpus in corpora:
        overall, each = stock.compute_score(*as_coco(corpus))
        assert corpus_meteor(Counter(corpus), alignments) == pytest.approx(overall)
        assert [meteor(alignments[pair]) for pair in corpus] == pytest.approx(each)
