"""The precision and the batches of prediction. A CPU stands in by being asked for bf16."""

from contextlib import contextmanager

import pytest
import torch

from densecue import InputError, load
from densecue.config.recipe import Validation
from densecue.data.shards import Shards
from densecue.devices import predicting, prediction_dtype
from densecue.families import NAMES
from densecue.inference import evaluation
from densecue.metrics import Scorer
from tests.local import CPU, SMALL_DEMO, densecue_json, make_job, train

GPU = torch.device("cuda")


@contextmanager
def output_dtypes():
    """Those of every linear layer that predicts meanwhile."""
    found = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Linear) and not module.training:
            found.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield found


@pytest.mark.parametrize(
    ("asked", "device", "gpu_has_bf16", "expected"),
    [
        ("auto", GPU, True, torch.bfloat16),
        ("auto", GPU, False, torch.float32),
        ("auto", CPU, True, torch.float32),
        ("fp32", GPU, True, torch.float32),
        ("bf16", CPU, False, torch.bfloat16),
    ],
)
def test_bf16_is_the_default_only_on_a_gpu(monkeypatch, asked, device, gpu_has_bf16, expected):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: gpu_has_bf16)
    assert prediction_dtype(asked, device) == expected


def test_fp16_is_refused(trained_mccl):
    with pytest.raises(InputError, match="'fp16' is none of auto, fp32, bf16"):
        load(trained_mccl[1], precision="fp16")


def test_a_weight_is_cast_once_for_all_tokens():
    layer, token = torch.nn.Linear(4, 4, bias=False), torch.ones(1, 4, dtype=torch.bfloat16)
    with predicting(CPU, torch.bfloat16), torch.profiler.profile() as profile:
        layer(layer(layer(token)))
    assert sum(event.name == "aten::_to_copy" for event in profile.events()) == 1


def test_a_gpu_takes_larger_batches():
    sizes = [Validation(batch_size=size).batch_size_on("cuda") for size in (1, 8, 32, 100)]
    assert sizes == [4, 32, 64, 100]
    chosen = Validation(batch_size=8, gpu_batch_size=2)
    assert (chosen.batch_size_on("cuda"), chosen.batch_size_on("cpu")) == (2, 8)


@pytest.mark.slow
@pytest.mark.parametrize("family", NAMES)
def test_the_saved_model_predicts_in_the_precision_of_its_validation(shared_output, family):
    settings = {**SMALL_DEMO, "init_from": None, "train.epochs": 1, "validation.precision": "bf16"}
    if family == "sali4vid":
        settings |= {"model.grounding.enabled": True, "model.decoding.min_events": 1}
    if family == "spanwise":
        # Without dropout, its writer trains in eval mode, which would be taken for validation.
        settings["writer.dropout"] = True
    job = make_job(f"{family}-demo", shared_output, settings, f"bf16-{family}")
    with output_dtypes() as in_validation:
        (report,), bundle = train(job)
    shards = Shards.open(job.shards)
    with output_dtypes() as served:
        predictions = evaluation.predict(load(bundle, device="cpu"), shards.records("val"))
    assert torch.bfloat16 in in_validation
    assert served == in_validation
    assert any(predictions.values())
    with Scorer(shards.references("val"), "activitynet", list(report.scores)) as scorer:
        assert scorer.score(predictions).values == pytest.approx(report.scores)
    with output_dtypes() as asked:
        evaluation.predict(load(bundle, device="cpu", precision="fp32"), shards.records("val"))
    assert asked == {torch.float32}


@pytest.mark.slow
def test_evaluate_takes_a_precision(trained_mccl, shared_output, capsys):
    command = ["evaluate", trained_mccl[1], "--output", shared_output, "--metrics", "f1"]
    exact = densecue_json(capsys, *command, "--precision", "fp32")
    with output_dtypes() as found:
        rounded = densecue_json(capsys, *command, "--precision", "bf16")
    assert torch.bfloat16 in found
    assert rounded["f1"] == pytest.approx(exact["f1"], abs=3)
    assert rounded["predictions"] != exact["predictions"]
