"""Dense captioning scores under the `activitynet` and `vid2seq` protocols."""

from densecue.metrics.language import choose_tokenizer
from densecue.metrics.scorer import Scorer, require_objective, unavailable_metrics
from densecue.metrics.scores import Scores

__all__ = ["Scorer", "Scores", "choose_tokenizer", "require_objective", "unavailable_metrics"]
