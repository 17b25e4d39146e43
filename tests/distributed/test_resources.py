import subprocess
import sys
from types import SimpleNamespace

import pytest

from densecue import InputError
from densecue.config.recipe import Resources
from densecue.distributed.resources import Allocation, Node, allocate
from densecue.distributed.tasks import plan_actors
from densecue.errors import CrashError, TransientError
from densecue.runs.supervisor import Restarts
from densecue.training.faults import GpuMemoryError

HEAD, LAPTOP, SERVER = Node(0, 0), Node(2, 0), Node(24, 4)
OLD_DRIVER = Node(24, 0, cuda_failure="CUDA does not work: the driver is too old.", id="old")


@pytest.mark.parametrize(
    ("request_", "nodes", "expected"),
    [
        ({}, [LAPTOP], (1, 2, 0, 1)),
        ({"workers": 2}, [LAPTOP], (2, 1, 0, 1)),
        ({"workers": 3}, [LAPTOP], (3, 0.5, 0, 1)),
        ({"cpus_per_worker": 1}, [HEAD, LAPTOP], (1, 1, 0, 2)),
        ({}, [Node(32, 0)], (1, 8, 0, 4)),
        ({"workers": 4}, [HEAD, SERVER, SERVER], (4, 6, 1, 2)),
        ({"gpus_per_worker": 0.4}, [SERVER], (1, 3, 0.4, 8)),
        ({"gpus_per_worker": 0}, [SERVER], (1, 8, 0, 3)),
        (
            {"workers": 2, "cpus_per_worker": 4, "gpus_per_worker": 1, "autoscaled_workers": 7},
            [HEAD],
            (2, 4, 1, 3),
        ),
    ],
)
def test_shares(request_, nodes, expected):
    assert allocate(Resources(**request_), nodes) == Allocation(*expected)


@pytest.mark.parametrize(
    ("request_", "runs", "expected"),
    [
        # No GPU is shared while another would stand idle.
        ({}, 4, (1, 6, 1, 4)),
        ({}, 9, (1, 3, 0.5, 8)),
        ({}, 12, (1, 2, 0.3333, 12)),
        ({}, 40, (1, 1, 0.25, 16)),
        ({"cpus_per_worker": 3}, 40, (1, 3, 0.5, 8)),
        ({"gpus_per_worker": 1}, 40, (1, 6, 1, 4)),
        # NCCL refuses two ranks on one GPU.
        ({"workers": 2}, 40, (2, 6, 1, 2)),
    ],
)
def test_small_models_share_a_gpu(request_, runs, expected):
    assert allocate(Resources(**request_), [HEAD, SERVER], 4, runs) == Allocation(*expected)


@pytest.mark.parametrize(
    ("request_", "nodes", "setting"),
    [
        ({"gpus_per_worker": 1}, [LAPTOP], "gpus_per_worker"),
        ({"workers": 5}, [SERVER], "gpus_per_worker"),
        ({"workers": 9}, [LAPTOP], "cpus_per_worker"),
        # There are four CPUs, but no node has three.
        ({"cpus_per_worker": 3}, [LAPTOP, LAPTOP], "cpus_per_worker"),
        ({}, [HEAD], "cpus_per_worker"),
    ],
)
def test_requests_that_can_never_be_met(request_, nodes, setting):
    with pytest.raises(InputError, match=f"Lower resources.workers or resources.{setting}"):
        allocate(Resources(**request_), nodes)


@pytest.mark.parametrize(
    ("workers", "use_gpus", "can_grow", "expected"),
    [
        (None, True, False, (4, 6, 1)),
        (None, False, False, (6, 4, 0)),
        (2, False, False, (2, 8, 0)),
        # Actors beyond the one node that is awake are as large as those on it.
        (10, True, True, (10, 6, 1)),
    ],
)
def test_actors_for_videos(workers, use_gpus, can_grow, expected):
    plan = plan_actors(workers, 100, [HEAD, SERVER], use_gpus, can_grow)
    assert (plan.workers, plan.cpus, plan.gpus) == expected


@pytest.mark.parametrize(
    ("gib", "share"), [(3, 1), (7.6, 1), (10.5, 0.5), (15, 0.3333), (79, 0.25)]
)
def test_a_gpu_is_shared_as_far_as_its_free_memory_allows(gib, share):
    nodes = [SERVER, Node(24, 4, gpu_bytes=gib * 2**30)]
    assert allocate(Resources(), nodes, 4, 100).gpus == share


def test_gpus_without_cuda_are_passed_over():
    assert allocate(Resources(), [OLD_DRIVER]) == Allocation(1, 8, 0, 3)
    mixed = allocate(Resources(gpus_per_worker=1), [OLD_DRIVER, SERVER])
    assert (mixed.concurrent_runs, mixed.labels) == (4, {"ray.io/node-id": "!in(old)"})


@pytest.mark.parametrize("more", [{}, {"cpus_per_worker": 1, "autoscaled_workers": 8}])
def test_asking_for_gpus_without_cuda_is_refused_with_the_cause(more):
    with pytest.raises(InputError, match=r"gpus_per_worker=1 .* driver is too old.* set it to 0"):
        allocate(Resources(gpus_per_worker=1, **more), [HEAD, OLD_DRIVER])


@pytest.mark.slow
def test_trains_controller_and_rays_readers_import_no_torch():
    modules = "densecue.distributed.trainer, densecue.distributed.tasks"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def run_of(key):
    return SimpleNamespace(key=key, name=key, reports=[])


def test_a_trial_that_outgrows_a_share_gets_a_whole_gpu_once():
    allocation, bug, full = allocate(Resources(), [SERVER], 4, 40), CrashError(), GpuMemoryError()
    restarts = Restarts(allocation.gpus, 16, allocation.runs_on_whole_gpus)
    assert restarts.judge(run_of("a"), bug, gpus=0.25, allowed=0) is bug
    assert (restarts.gpus, restarts.concurrent) == (0.25, 16)
    assert restarts.judge(run_of("b"), full, gpus=0.25, allowed=0) is None
    assert (restarts.gpus, restarts.concurrent) == (1, 4)
    assert restarts.judge(run_of("c"), full, gpus=0.25, allowed=0) is None
    assert restarts.judge(run_of("b"), full, gpus=1, allowed=0) is full


def test_losses_are_counted_for_each_run_since_its_last_new_epoch():
    restarts = Restarts(0, 1, 1)

    def lose(key, *epochs_ended):
        for ended in epochs_ended:
            restarts.note_epoch(key, ended)
        return restarts.judge(run_of(key), TransientError("a worker was lost"), gpus=0, allowed=2)

    assert [lose("a"), lose("a"), lose("b")] == [None] * 3
    assert repr(lose("a")) == repr(CrashError("a worker was lost\nIt was started 3 times."))
    assert [lose("b", 1), lose("b", 1), lose("b", 1, 2), lose("b", 1, 2)] == [None] * 4
    assert isinstance(lose("b", 1, 2), CrashError)
