"""Which trials are rerun, which one wins, and whether its lead is more than noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from densecue.config.space import Space
from densecue.runs.state import Entry, JobState
from densecue.search.plan import SPACE


@dataclass(frozen=True)
class Spread:
    mean: float
    sd: float | None
    """The sample deviation; None for a single value."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.sd is None else f" ± {self.sd:.2f}")


def spreads(scored: Sequence[dict[str, float]]) -> dict[str, dict[str, Any]]:
    """The mean and deviation of each metric that every run has."""
    names = [name for name in scored[0] if all(name in run for run in scored)] if scored else []
    return {name: asdict(Spread.of([run[name] for run in scored])) for name in names}


def difference_interval(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """Welch's 95% interval for the difference of the means. Each side needs two values or more."""
    from scipy.special import stdtrit

    gap = statistics.fmean(ours) - statistics.fmean(theirs)
    parts = [(statistics.variance(side) / len(side), len(side) - 1) for side in (ours, theirs)]
    variance = sum(part for part, _ in parts)
    if not variance:
        return gap, gap
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return gap - margin, gap + margin


class Ranking:
    """Judges by the selection split alone."""

    def __init__(self, state: JobState, space: Space) -> None:
        self._state, self._space = state, space

    @property
    def candidates(self) -> list[Entry]:
        """The best trials, the first and the last winner; in a grid, every row."""
        finished = [trial for trial in self._state.trials if trial.status == "finished"]
        kept = [trial for trial in finished if trial.has_bundle]
        if self._space.rows:
            return kept
        best = sorted(kept, key=lambda trial: -trial.objective)[: self._space.reruns.trials]
        numbers = {0, self._state.stored.winner, *(trial.number for trial in best)}
        return [trial for trial in kept if trial.number in numbers]

    def reruns(self, trial: Entry, status: str = "finished") -> list[Entry]:
        entries = self._state.entries.values()
        wanted = ("rerun", trial.number, status)
        return [entry for entry in entries if (entry.kind, entry.number, entry.status) == wanted]

    def seeds(self, trial: Entry) -> list[Entry]:
        """The finished runs that stand for a trial's setting.

        A search picked the trial for its score, which is therefore too high, and is left out.
        """
        reruns = self.reruns(trial)
        return [trial, *reruns] if self._space.rows or not reruns else reruns

    @property
    def winner(self) -> Entry | None:
        def merit(trial: Entry) -> tuple[int, float]:
            mean = statistics.fmean(entry.objective for entry in self.seeds(trial))
            return -len(self.reruns(trial, "failed")), mean

        return max(self.candidates, key=merit, default=None)

    @property
    def wanted(self) -> list[Entry]:
        """The runs whose bundles are kept, or may still be registered or scored."""
        candidates = self.candidates
        reruns = (entry for trial in candidates for entry in self.reruns(trial))
        unscored = (entry for entry in (*reruns, *self.firsts) if entry.reporting is None)
        return [*candidates, *self.leaders.values(), *unscored]

    @property
    def leaders(self) -> dict[str, Entry]:
        """In a search over several spaces, the best trial of each, by the space's name."""
        trials = self._state.trials if self._space.spaces else []
        kept = [trial for trial in trials if trial.status == "finished" and trial.has_bundle]
        best_first = sorted(kept, key=lambda trial: -trial.objective)
        return {trial.sample[SPACE]: trial for trial in reversed(best_first)}

    @property
    def firsts(self) -> list[Entry]:
        """In a search over several spaces, the first trial of each, which is reported too."""
        trials = self._state.trials if self._space.spaces else []
        return [t for t in trials if t.origin == "first" and t.status == "finished"]
