"""The protocols computed the slow way, with pycocoevalcap's own metrics, as a second opinion."""

from itertools import combinations

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from densecue.formats.annotations import read_annotations


def load_references(path):
    return {video: entry.events for video, entry in read_annotations(path).items()}


def java_tokens(captions):
    """pycocoevalcap's tokens. A neutral line after each caption shields it from the next."""
    lines = {
        index: [{"caption": "".join(c if c.isascii() else " " for c in caption)}, {"caption": "zz"}]
        for index, caption in enumerate(captions)
    }
    tokenized = PTBTokenizer().tokenize(lines)
    assert all(separator == "zz" for _, separator in tokenized.values()), "Java lost step"
    return [tokenized[index][0] for index in lines]


def as_coco(pairs):
    """(references, candidates) in pycocoevalcap's layout, from (candidate, reference) pairs."""
    return tuple({index: [pair[side]] for index, pair in enumerate(pairs)} for side in (1, 0))


def caption_scores(pairs):
    corpus = as_coco(pairs)
    bleu = Bleu(4).compute_score(*corpus, verbose=0)[0]
    return [*bleu, Rouge().compute_score(*corpus)[0], Cider().compute_score(*corpus)[0]]


def best_ordered_matching(gains):
    """Try every way to pair rows with columns in order."""
    rows, columns = range(len(gains)), range(len(gains[0]))
    return max(
        sum(gains[row][column] for row, column in zip(left, right, strict=True))
        for size in range(1, min(len(rows), len(columns)) + 1)
        for left in combinations(rows, size)
        for right in combinations(columns, size)
    )
