"""These need a CUDA device, and skip without one."""

import copy
import math

import numpy as np
import pytest
import torch

from densecue.data.shards import Shards
from densecue.families import NAMES
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.retrieval.index import ExactIndex
from densecue.training.loop import Loop, build_network
from tests.end_to_end.commands import as_arguments, run_json
from tests.local import SMALL_DEMO, batch_of, make_job, train

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
SETTINGS = {**SMALL_DEMO, "init_from": None, "train.epochs": 3, "train.batch_size": 5}


@pytest.mark.parametrize("family", NAMES)
def test_cpu_and_gpu_give_the_same_losses(shared_output, family):
    job = make_job(f"{family}-demo", shared_output, SETTINGS)
    network, batch = build_network(job).eval(), batch_of(job, range(8))
    on_gpu = copy.deepcopy(network).cuda()({name: part.cuda() for name, part in batch.items()})
    for name, term in network(batch).items():
        assert on_gpu[name].sum.item() == pytest.approx(term.sum.item(), rel=5e-3, abs=1e-3)


@pytest.mark.parametrize("family", NAMES)
def test_cpu_and_gpu_predict_the_same_events(shared_output, family):
    # Trained, since a new model's words are near ties that rounding would decide.
    recipe = {"sali4vid": "sali4vid-demo-stage1"}.get(family, f"{family}-demo")
    job = make_job(recipe, shared_output, {"train.epochs": 8}, f"cpu-{family}")
    bundle = Bundle.open(train(job)[1])
    videos = [video for video, _ in Shards.open(job.shards).records("val")][:16]
    on_cpu, on_gpu = (dict(Captioner(bundle, name).predict(videos)) for name in ("cpu", "cuda"))
    assert any(on_cpu.values())
    for video, expected in on_cpu.items():
        assert [e.sentence for e in on_gpu[video]] == [e.sentence for e in expected]
        assert [e.end for e in on_gpu[video]] == pytest.approx([e.end for e in expected], abs=0.05)


@pytest.mark.parametrize("family", NAMES)
@pytest.mark.parametrize(
    ("precision", "compiled"), [("auto", False), ("fp16", False), ("auto", True)]
)
def test_mixed_precision_trains(shared_output, family, precision, compiled):
    changes = {"train.precision": precision, "train.compile": compiled, "model.dropout": 0.1}
    name = f"gpu-{family}-{precision}-{compiled}"
    job = make_job(f"{family}-demo", shared_output, SETTINGS | changes | {"train.lr": 1e-3}, name)
    losses = [report.losses["total"] for report in Loop(job, torch.device("cuda")).epochs()]
    assert all(map(math.isfinite, losses))
    assert losses[-1] < losses[0]


def test_faiss_agrees_on_cpu_and_gpu():
    vectors, queries = np.random.default_rng(0).normal(size=(2, 200, 32))
    index = ExactIndex(vectors)
    if not index.on_gpu:
        pytest.skip("needs faiss-gpu")
    expected = ExactIndex(vectors, use_gpu=False).search(queries, 5)
    np.testing.assert_array_equal(index.search(queries, 5), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_ranks_train_over_nccl(tmp_path):
    arguments = ["train", "mccl-demo", *as_arguments(SETTINGS), "resources.workers=2"]
    summary, progress = run_json(arguments, tmp_path)
    assert "and 1 GPU" in progress
    assert summary["epochs"] == 3
