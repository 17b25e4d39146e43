"""Dense captioning scores under the `activitynet` and `vid2seq` protocols."""

from densecue.metrics.scorer import Scorer, require_objective, unavailable_metrics
from densecue.metrics.scores import Scores
from densecue.metrics.tokenizers import choose_tokenizer

__all__ = ["Scorer", "Scores", "choose_tokenizer", "require_objective", "unavailable_metrics"]
