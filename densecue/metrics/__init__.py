"""Dense captioning scores under the `activitynet` and `vid2seq` protocols."""

from densecue.metrics.scorer import Scorer, unavailable_metrics
from densecue.metrics.scores import Scores

__all__ = ["Scorer", "Scores", "unavailable_metrics"]
