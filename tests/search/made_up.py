"""A search's own bookkeeping, fed with scores that the test chooses instead of trained ones."""

from contextlib import contextmanager
from types import SimpleNamespace

from densecue.distributed.tuner import Pruner
from densecue.runs.state import JobState
from densecue.search.trial_queue import TrialQueue
from densecue.training.job import EpochReport


def report(epoch, score):
    return EpochReport(epoch, {"total": 1.0}, {"cider": score}, score, epoch, score, 1, 1, 1, epoch)


@contextmanager
def opened(folder, plan):
    with JobState.open(folder, {"the command": "tune"}) as state:
        yield SimpleNamespace(state=state, queue=TrialQueue(plan, state), plan=plan)


def advance(search, score, epochs=None):
    """Train what the queue holds. After `epochs` epochs in all, stop as a killed driver would."""
    state, queue, pruner = search.state, search.queue, Pruner(search.plan, search.state)
    while entry := queue.start_next():
        last, status = entry.recipe.train.epochs, "finished"
        for epoch in range(max(1, len(entry.reports)), last + 1):
            if epoch > len(entry.reports):
                entry.reports.append(report(epoch, score(entry) + epoch))
                state.save()
                if epochs is not None and (epochs := epochs - 1) == 0:
                    return
            trial = SimpleNamespace(config={"key": entry.key})
            result = {"epoch": epoch, "best_objective": entry.objective}
            if pruner.on_trial_result(None, trial, result) == "STOP" and epoch < last:
                status = "pruned"
                break
        entry.end(status)
        state.save()
        if queue.study and entry.kind == "trial":
            queue.study.tell(entry)
