"""The choice of precision, and compiled training."""

import copy

import pytest
import torch

from densecue import devices
from densecue.errors import InputError
from densecue.families import NAMES
from densecue.families.network import to_device
from densecue.training import ranks, step
from densecue.training.loop import build_network
from tests.families.waits import DEVICE, counted_waits
from tests.local import CPU, SMALL_DEMO, batch_of, make_job


@pytest.mark.parametrize(
    ("asked", "has_bf16", "width", "expected"),
    [
        ("auto", True, 4000, torch.bfloat16),
        ("auto", True, 2000, torch.float32),
        ("auto", False, 4000, torch.float32),
        ("fp32", True, 4000, torch.float32),
        ("bf16", False, 10, torch.bfloat16),
    ],
)
def test_a_cpu_takes_bf16_only_where_it_pays(monkeypatch, asked, has_bf16, width, expected):
    capabilities = {"avx512_bf16": has_bf16}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    network = torch.nn.Linear(width, width, device="meta")
    assert devices.training_dtype(asked, CPU, network) == expected


def test_without_torchs_list_the_processors_own_is_read(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    monkeypatch.setattr(devices.Path, "is_file", lambda _: True)
    for flags, expected in (("avx512f avx512_bf16", True), ("avx512f", False)):
        monkeypatch.setattr(devices.Path, "read_text", lambda _, flags=flags: flags)
        assert devices.cpu_has_bf16() == expected


def test_the_ranks_sum_their_counts_without_waiting(shared_output, monkeypatch):
    job = make_job("framewise-demo", shared_output, SMALL_DEMO)
    network, batch = build_network(job), batch_of(job, range(3))
    alone = copy.deepcopy(network)
    step.Stepper(alone, job.recipe.train, CPU).backward([batch])
    stepper = step.Stepper(network, job.recipe.train, DEVICE)
    # As if a second rank had the same videos.
    monkeypatch.setattr(ranks, "count", lambda: 2)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda values: values.mul_(2))
    with counted_waits(network) as waits:
        stepper.backward([to_device(batch, DEVICE)])
    assert waits == []
    torch.testing.assert_close(*([p.grad for p in one.parameters()] for one in (network, alone)))


def test_a_compilers_failure_is_told_from_the_networks_own(shared_output, monkeypatch):
    def broken(*_):
        raise RuntimeError("no compiler\nand pages of advice")

    monkeypatch.setattr(torch, "compile", lambda function, mode: broken)
    job = make_job("framewise-demo", shared_output, {**SMALL_DEMO, "train.compile": True})
    network, batch = build_network(job), batch_of(job, range(3))
    stepper = step.Stepper(network, job.recipe.train, CPU)
    with pytest.raises(InputError, match=r"train\.compile=true does not work here: no compiler$"):
        stepper.backward([batch])
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        stepper.backward([batch | {"frames": batch["frames"][..., 1:]}])
    assert network.eval()(batch)["caption"].sum.isfinite()


@pytest.mark.long
@pytest.mark.parametrize("family", NAMES)
def test_compiling_keeps_the_gradients_the_names_and_the_predictions(shared_output, family):
    job = make_job(f"{family}-demo", shared_output, {**SMALL_DEMO, "init_from": None})
    plain, batch = build_network(job), batch_of(job, range(4))
    compiled = copy.deepcopy(plain)
    step.Stepper(plain, job.recipe.train, CPU).backward([batch])
    settings = job.recipe.train.model_copy(update={"compile": True})
    with torch.profiler.profile() as profile:
        step.Stepper(compiled, settings, CPU).backward([batch])
    assert any("Compiled" in event.name for event in profile.events())
    gradients = [{n: p.grad for n, p in one.named_parameters()} for one in (compiled, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    with torch.inference_mode():
        assert compiled.eval().predict(batch) == plain.eval().predict(batch)


@pytest.mark.long
def test_compiling_without_a_compiler_names_the_setting(shared_output):
    job = make_job("mccl-demo", shared_output, {**SMALL_DEMO, "train.compile": True})
    stepper = step.Stepper(build_network(job), job.recipe.train, CPU)
    torch.compiler.reset()
    absent = {"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}
    with torch._inductor.config.patch(absent), pytest.raises(InputError, match=r"train\.compile"):
        stepper.backward([batch_of(job, range(3))])
