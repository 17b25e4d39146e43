"""Two real processes over gloo against one, for every family."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from densecue.data.shards import Shards
from densecue.families import NAMES
from densecue.training import ranks
from densecue.training.examples import Examples
from densecue.training.loop import Loop
from densecue.training.validation import Validator
from tests.local import CPU, SMALL_DEMO, batch_of, make_job

# Rank 0 gets three videos and rank 1 two. The second batch leaves rank 1 with none.
BATCHES = ([0, 4, 2, 3, 1], [5])


def observe(job, accumulation):
    """Gradients for each batch, then validation's predictions, as this rank sees them."""
    stepper, seen = Loop(job, CPU).stepper, {"gradients": [], "losses": []}
    for rows in BATCHES:
        own = rows[ranks.rank() :: ranks.count()]
        parts = [part for n in range(accumulation) if (part := (own or rows)[n::accumulation])]
        stepper.backward([batch_of(job, part) for part in parts], is_filler=not own)
        named = stepper.network.named_parameters()
        seen["gradients"].append({n: p.grad.clone() for n, p in named if p.grad is not None})
        seen["losses"].append(stepper.take_losses())
    examples = Examples(job.examples)
    validator = Validator(job.recipe, Shards.open(job.shards), examples)
    stream, fit = examples.read(validator.rows), job.recipe.decoding.fit
    predictions = validator.predict(stepper.network, stream, CPU, fit)
    seen["decoding"] = validator.decoding
    return {**seen, "rows": len(validator.rows), "predictions": predictions}


def run_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=2)
    jobs = pickle.loads((folder / "jobs").read_bytes())
    seen = {family: observe(job, accumulation=2) for family, job in jobs.items()}
    seen["broadcast"] = ranks.from_rank_zero(None if rank else list(range(5000)))
    (folder / f"rank{rank}").write_bytes(pickle.dumps(seen))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def jobs(shared_output):
    settings = {**SMALL_DEMO, "init_from": None}
    jobs = {family: make_job(f"{family}-demo", shared_output, settings) for family in NAMES}
    zeros = {"loss.semantic_weight": 0, "loss.count_weight": 0}
    fitted = {"decoding.fit": True, "validation.tuning_share": 0.33}
    return jobs | {
        "zero weights": make_job("mccl-demo", shared_output, settings | zeros),
        "fitted": make_job("framewise-demo", shared_output, settings | fitted),
    }


@pytest.fixture(scope="module")
def two_ranks(jobs, tmp_path_factory):
    return on_two_ranks(jobs, tmp_path_factory.mktemp("ranks"))


def on_two_ranks(jobs, folder):
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, str(rank), folder],
            cwd=Path(__file__).parents[2],
            env={**os.environ, **loopback, "OMP_NUM_THREADS": "1"},
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / f"rank{rank}").read_bytes()) for rank in range(2)]


def assert_same_gradients(found, expected):
    for ours, theirs in zip(found["gradients"], expected["gradients"], strict=True):
        assert max(gradient.abs().max() for gradient in theirs.values()) > 0.01
        torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-3)
    for ours, theirs in zip(found["losses"], expected["losses"], strict=True):
        assert ours == pytest.approx(theirs, rel=1e-5)


def test_the_ranks_have_unequal_event_counts(jobs):
    counts = batch_of(jobs["mccl"], BATCHES[0])["event_count"]
    assert counts[0::2].float().mean() != counts[1::2].float().mean()
    assert counts[0::2].sum() != counts[1::2].sum()


@pytest.mark.slow
@pytest.mark.parametrize("family", [*NAMES, "zero weights"])
def test_two_workers_give_the_gradients_of_one(jobs, two_ranks, family):
    expected = observe(jobs[family], accumulation=1)
    for seen in two_ranks:
        assert_same_gradients(seen[family], expected)


@pytest.mark.parametrize("family", NAMES)
def test_accumulation_gives_the_gradients_of_one_batch(jobs, family):
    assert_same_gradients(
        observe(jobs[family], accumulation=3), observe(jobs[family], accumulation=1)
    )


@pytest.mark.slow
def test_an_odd_number_of_videos_are_each_predicted_once(jobs, two_ranks):
    expected = observe(jobs["mccl"], accumulation=1)["predictions"]
    assert [seen["mccl"]["rows"] for seen in two_ranks] == [4, 3]
    for seen in two_ranks:
        found = seen["mccl"]["predictions"]
        assert list(found) == [f"synthetic-val-{number:04}" for number in range(7)]
        for video_id, events in expected.items():
            assert [e.sentence for e in found[video_id]] == [e.sentence for e in events]
            assert [e.end for e in found[video_id]] == pytest.approx([e.end for e in events], 1e-4)


def test_rank_zero_can_send_a_score_for_each_of_many_videos(two_ranks):
    assert [seen["broadcast"] for seen in two_ranks] == [list(range(5000))] * 2


def test_two_workers_fit_the_decoding_that_one_does(jobs, two_ranks):
    expected = observe(jobs["fitted"], accumulation=1)["decoding"]
    assert not expected.fit
    assert [seen["fitted"]["decoding"] for seen in two_ranks] == [expected] * 2


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), Path(sys.argv[2]))
