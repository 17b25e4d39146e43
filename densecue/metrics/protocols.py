"""What the two scoring protocols share, and where they part."""

from dataclasses import dataclass

from densecue.schema import ScoringProtocol

THRESHOLDS = (0.3, 0.5, 0.7, 0.9)
MAX_PREDICTIONS = 1000


@dataclass(frozen=True)
class Rules:
    filler: str
    """The reference caption of a prediction that overlaps no event enough."""
    absent_videos_score_zero: bool
    """Otherwise they are left out of the means. SODA_c leaves them out in any case."""
    f1_of_means: bool
    """Otherwise F1 is taken at each threshold and then averaged."""
    start_distances: tuple[int, ...]
    """Tolerances in seconds for the scores of start times."""


PROTOCOLS: dict[ScoringProtocol, Rules] = {
    "activitynet": Rules(
        filler="abc123!@#", absent_videos_score_zero=True, f1_of_means=True, start_distances=()
    ),
    # Vid2Seq draws a random word each time. Any word that matches nothing gives the same scores.
    "vid2seq": Rules(
        filler="qzxjvkwqhzxvjkq",
        absent_videos_score_zero=False,
        f1_of_means=False,
        start_distances=(1, 3, 5, 10, 30, 60),
    ),
}
