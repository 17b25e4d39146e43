"""These need a CUDA device, and skip without one."""

import copy
import math
import warnings
from typing import NamedTuple

import numpy as np
import pytest
import torch

from densecue.data.shards import Shards
from densecue.families import NAMES
from densecue.families.network import to_device
from densecue.families.spanwise.preparer import Assets
from densecue.families.spanwise.settings import Writer as WriterSettings
from densecue.families.spanwise.writer import Prompt, VisionWriter
from densecue.inference import evaluation
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.metrics import Scorer
from densecue.pretrained import Pretrained
from densecue.retrieval.index import ExactIndex
from densecue.training.examples import Examples
from densecue.training.job import bundle_folder
from densecue.training.loop import Loop, build_network
from densecue.training.step import Stepper
from tests.end_to_end.commands import as_arguments, run_json
from tests.local import SMALL_DEMO, batch_of, make_job
from tests.video import tiny_models
from tests.video.films import grey

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
GPU = torch.device("cuda")
SETTINGS = {**SMALL_DEMO, "init_from": None, "train.epochs": 3, "train.batch_size": 5}


@pytest.mark.parametrize("family", NAMES)
def test_cpu_and_gpu_give_the_same_losses(shared_output, family):
    job = make_job(f"{family}-demo", shared_output, SETTINGS)
    network, batch = build_network(job).eval(), batch_of(job, range(8))
    on_gpu = copy.deepcopy(network).cuda()({name: part.cuda() for name, part in batch.items()})
    for name, term in network(batch).items():
        assert on_gpu[name].sum.item() == pytest.approx(term.sum.item(), rel=5e-3, abs=1e-3)


class Trained(NamedTuple):
    bundle: Bundle
    shards: Shards


@pytest.fixture(scope="module", params=NAMES)
def trained(request, shared_output):
    """A new model's words are near ties, which rounding would decide."""
    family = request.param
    recipe = {"sali4vid": "sali4vid-demo-stage1"}.get(family, f"{family}-demo")
    job = make_job(recipe, shared_output, {"train.epochs": 8}, f"gpu-{family}")
    *_, last = Loop(job, GPU).epochs()
    return Trained(Bundle.open(bundle_folder(job.folder, last.best_epoch)), Shards.open(job.shards))


def test_in_fp32_cpu_and_gpu_predict_the_same_events(trained):
    bundle, videos = trained.bundle, [video for video, _ in trained.shards.records("val")][:16]
    on_cpu, on_gpu = (
        dict(Captioner(bundle, name, "fp32").predict(videos)) for name in ("cpu", "cuda")
    )
    assert any(on_cpu.values())
    for video, expected in on_cpu.items():
        assert [e.sentence for e in on_gpu[video]] == [e.sentence for e in expected]
        assert [e.end for e in on_gpu[video]] == pytest.approx([e.end for e in expected], abs=0.05)


def test_the_served_model_earns_its_validation_score_and_about_that_of_fp32(trained):
    def f1(captioner):
        predictions = evaluation.predict(captioner, trained.shards.records("val"))
        with Scorer(trained.shards.references("val"), "activitynet", ["f1"]) as scorer:
            return scorer.score(predictions).values["f1"]

    served = Captioner(trained.bundle, "cuda")
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    assert served.dtype == (torch.bfloat16 if has_bf16 else torch.float32)
    # Validation pads its videos otherwise, which in bf16 can turn a near tie.
    assert f1(served) == pytest.approx(trained.bundle.training["scores"]["f1"], abs=1)
    assert f1(served) == pytest.approx(f1(Captioner(trained.bundle, "cuda", "fp32")), abs=3)


@pytest.mark.parametrize("family", NAMES)
@pytest.mark.parametrize(
    "changes",
    [{}, {"train.precision": "fp16"}, {"train.compile": True}],
    ids=["auto", "fp16", "compiled"],
)
def test_mixed_precision_trains(shared_output, request, family, changes):
    settings = SETTINGS | changes | {"model.dropout": 0.1, "train.lr": 1e-3}
    job = make_job(f"{family}-demo", shared_output, settings, f"gpu-{request.node.callspec.id}")
    losses = [report.losses["total"] for report in Loop(job, GPU).epochs()]
    assert all(map(math.isfinite, losses))
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("family", NAMES)
def test_compiled_graphs_accumulate_the_same_gradients(shared_output, family):
    job = make_job(f"{family}-demo", shared_output, SETTINGS | {"train.precision": "fp32"})
    batches = [to_device(batch_of(job, rows), GPU) for rows in (range(4), range(4, 8))]
    gradients = []
    for compiled in (False, True):
        network = build_network(job).to(GPU)
        stepper = Stepper(network, job.recipe.train.model_copy(update={"compile": compiled}), GPU)
        for _ in ("warm up", "record", "replay"):
            stepper.backward(batches)
        named = network.named_parameters()
        gradients.append({name: p.grad.clone() for name, p in named if p.grad is not None})
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-2)


# Spanwise reads the localiser's captions back, to put them in its writer's prompts.
@pytest.mark.parametrize("family", [name for name in NAMES if name != "spanwise"])
def test_a_step_waits_only_for_mccls_matching(shared_output, family):
    job = make_job(f"{family}-demo", shared_output, SETTINGS)
    stepper = Stepper(build_network(job).to(GPU), job.recipe.train, GPU)
    batch = batch_of(job, range(4))

    def step():
        stepper.backward([to_device(batch, GPU)])
        stepper.update(1.0)

    step()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [(w.filename, w.lineno) for w in caught if "called a synchronizing" in str(w.message)]
    assert len(waits) == (family == "mccl"), waits


def test_faiss_agrees_on_cpu_and_gpu():
    vectors, queries = np.random.default_rng(0).normal(size=(2, 200, 32))
    index = ExactIndex(vectors, gpu=0)
    if index._gpu_index is None:
        pytest.skip("needs faiss-gpu")
    expected = ExactIndex(vectors).search(queries, 5)
    np.testing.assert_array_equal(index.search(queries, 5), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_ranks_train_over_nccl(tmp_path):
    pytest.importorskip("ray")
    arguments = ["train", "mccl-demo", *as_arguments(SETTINGS), "resources.workers=2"]
    summary, progress = run_json(arguments, tmp_path)
    assert "and 1 GPU" in progress
    assert summary["epochs"] == 3


@pytest.mark.parametrize("layout", [tiny_models.smolvlm, tiny_models.qwen3_vl])
def test_a_vision_writer_learns_and_writes_in_bf16(shared_output, tmp_path, layout):
    try:
        base = Pretrained(layout(tmp_path))
    except OSError:
        pytest.skip("the tokenizer cannot be downloaded")
    assets = Assets(Examples(make_job("spanwise-demo", shared_output, SETTINGS).examples).assets)
    assets.base, assets.takes_frames = base, True
    settings = WriterSettings(lora_rank=2, bf16=True, checkpointing=True)
    writer = VisionWriter(settings, assets).to(GPU).train()
    prompts = [Prompt("", [], torch.zeros(0), [grey(level)] * n) for level, n in [(9, 1), (200, 2)]]
    with torch.autocast("cuda", torch.bfloat16):
        writer.loss(prompts, ["It is dark.", "Day."]).backward()
        assert [len(beams) for beams in writer.eval().write(prompts)] == [4, 4]
    assert all(p.grad.isfinite().all() for p in writer.parameters() if p.requires_grad)
