"""What keeps a GPU busy in a step of Sali4Vid and of framewise, as far as a CPU can tell."""

import copy
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from densecue.families import network as batches_module
from densecue.families.network import bucket
from densecue.families.sali4vid import model as sali4vid_model
from densecue.families.sali4vid import text_model
from densecue.training.loop import build_network
from densecue.training.step import Stepper
from tests.families.waits import step_waits
from tests.local import CPU, SMALL_DEMO, batch_of, make_job

ONE_LAYER = {"prepare.text.scratch.layers": 1, "prepare.frames": 32}
CASES = {
    # With denoising, saliency weights and retrieval.
    "sali4vid": ("sali4vid-demo", ONE_LAYER),
    "sali4vid, grounded": (
        "sali4vid-demo-stage1",
        ONE_LAYER
        | {
            "model.grounding": {"enabled": True, "width": 16, "layers": 1, "dropout": 0.0},
            "model.learned_saliency": True,
            "model.freeze_speech_encoder": True,
            "loss.denoising_weight": 0.0,
        },
    ),
    # So few negative samples that they are drawn.
    "framewise": ("framewise-demo", {"model.members": 2, "model.layers": 1, "loss.rivals": 7}),
}
ROWS = [range(4), range(4, 8), range(8, 12), range(12, 16), range(16, 20)]


@pytest.fixture(params=CASES)
def job(request, shared_output):
    recipe, settings = CASES[request.param]
    return make_job(recipe, shared_output, {**SMALL_DEMO, "init_from": None, **settings})


def gradients(network, job, batch):
    torch.manual_seed(0)
    stepper = Stepper(network, job.recipe.train, CPU)
    stepper.backward([batch])
    found = {name: p.grad for name, p in network.named_parameters() if p.grad is not None}
    return found, stepper.take_losses()


def assert_same_step(found, expected):
    torch.testing.assert_close(found[0], expected[0], atol=2e-5, rtol=1e-3)
    assert found[1] == pytest.approx(expected[1], rel=1e-5)


def test_a_bucket_adds_at_most_half():
    assert [bucket(size) for size in (0, 16, 17, 24, 25, 33, 1000)] == [
        16,
        16,
        24,
        24,
        32,
        48,
        1024,
    ]
    assert all(size <= bucket(size) < 1.5 * size for size in range(16, 1100))


@pytest.mark.parametrize("bucketed", [False, True])
def test_a_step_never_waits_for_the_device(job, bucketed):
    network, batches = build_network(job), [batch_of(job, rows) for rows in ROWS[:2]]
    assert batches[0]["speech_length"].max() > 3
    if bucketed:
        network.compile_step(lambda function: function)
    assert step_waits(network, job.recipe.train, batches) == []


def test_buckets_change_no_loss_or_gradient(job):
    plain = build_network(job)
    bucketed = copy.deepcopy(plain)
    bucketed.compile_step(lambda function: function)
    for rows in (*ROWS[:2], [0]):
        batch = batch_of(job, rows)
        assert_same_step(gradients(bucketed, job, batch), gradients(plain, job, batch))


class Products(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func.overloadpacket.__name__ in ("mm", "addmm", "bmm")
        return func(*args, **kwargs or {})


def test_the_compiled_parts_hold_every_product_and_meet_few_shapes(job):
    network, shapes, inside = build_network(job), {}, Products()

    def watched(function):
        def call(*args):
            tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
            shapes.setdefault(function.__name__, set()).add(tuple(t.shape for t in tensors))
            with inside:
                return function(*args)

        return call

    network.compile_step(watched)
    batches = [batch_of(job, rows) for rows in ROWS]
    assert len({tuple(t.shape for t in batch.values()) for batch in batches}) == len(ROWS)
    with Products() as everywhere:
        for batch in batches:
            network(batch)
    assert inside.count == everywhere.count > 0
    assert max(map(len, shapes.values())) <= 2


@pytest.mark.slow
def test_the_step_compiles_without_a_graph_break(job):
    plain, batch = build_network(job), batch_of(job, ROWS[0])
    compiled = copy.deepcopy(plain)
    torch.compiler.reset()
    compiled.compile_step(lambda part: torch.compile(part, backend="eager", fullgraph=True))
    assert_same_step(gradients(compiled, job, batch), gradients(plain, job, batch))


@pytest.mark.long
def test_the_second_compilation_serves_every_later_shape(job, monkeypatch):
    network = build_network(job)
    torch.compiler.reset()
    network.compile_step(lambda part: torch.compile(part, backend="eager", fullgraph=True))
    for videos in (3, 4, 5, 6):
        for module in (text_model, sali4vid_model, batches_module):
            monkeypatch.setattr(module, "bucket", partial(widened_bucket, 8 * videos))
        with torch.compiler.set_stance("default" if videos < 5 else "fail_on_recompile"):
            gradients(network, job, batch_of(job, range(videos)))


def widened_bucket(extra, size, smallest):
    return bucket(size, smallest) + extra
