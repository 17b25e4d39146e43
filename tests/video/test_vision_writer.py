"""Spanwise with a vision-language model, on synthetic videos, with tiny random weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from densecue import InputError, load
from densecue.data.shards import Shards
from densecue.families.spanwise.writer import Prompt
from densecue.inference import evaluation
from densecue.inference.bundle import Bundle
from densecue.inference.windows import windows
from densecue.jobs import prepare_job
from densecue.jobs.train_job import checked_recipe
from densecue.training.loop import build_network
from densecue.video.vision_language import REQUEST
from tests.local import SMALL_DEMO, batch_of, make_job, saved, train
from tests.training.test_ranks import assert_same_gradients, observe, on_two_ranks
from tests.video import tiny_models
from tests.video.films import grey, write_greys

SEGMENTS = [(0, 8), (8, 16)]


@pytest.fixture(scope="module", params=["smolvlm", "qwen3_vl"])
def base(request, tmp_path_factory):
    return getattr(tiny_models, request.param)(tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def library(tmp_path_factory, tiny_clip):
    """Videos whose grey level is ten times the time."""
    folder = tmp_path_factory.mktemp("library")
    (folder / "videos").mkdir()
    rows = ["video,start,end,caption"]
    for number in range(10):
        write_greys(folder / "videos" / f"v{number}.mp4", 16 + number / 2)
        rows += [f"v{number},0,8,It is dark.", f"v{number},8,16,An <image> of dawn."]
    (folder / "videos" / "labels.csv").write_text("\n".join(rows))
    encoder = {"dataset.features.encoder": tiny_clip[0]}
    done = prepare_job.prepare(f"{folder}/videos", encoder, output=folder, workers=0)
    return folder, done.summary["card"]


@pytest.fixture
def job_with(library, base, tmp_path):
    def make(settings=None, recipe="spanwise-vision"):
        own = {"dataset": library[1], "prepare.writer": base, "init_from": None, "train.epochs": 1}
        own |= {"writer.beams": 1, "writer.frames": 2, "writer.jitter": 0, "decoding.fit": False}
        job = make_job(recipe, library[0], own | (settings or {}))
        return replace(job, folder=tmp_path / "run")

    return make


def seconds_shown(network, call):
    """For each span, the times of the frames that the writer gets while `call` runs."""
    shown, inputs = [], network.writer._chat.inputs
    network.writer._chat.inputs = lambda questions: shown.extend(questions) or inputs(questions)
    call()
    return np.array([[np.mean(frame) / 10 for frame in question.frames] for question in shown])


def test_the_writer_sees_its_spans_frames_in_training_and_by_every_way_in(job_with, tmp_path):
    job = job_with({"writer.true_segments": True})
    network, expected = build_network(job), pytest.approx(np.array([[2, 6], [10, 14]]), abs=0.8)
    assert seconds_shown(network, lambda: network(batch_of(job, [0]))) == expected

    model = load(saved(job, network.weights(), tmp_path / "model"))
    record = next(Shards.open(job.shards).records("val"))
    video, network = record[0], model.network
    for call in (
        lambda: evaluation.predict(model, [record]),
        lambda: model.caption(video.source, segments=SEGMENTS),
        lambda: model.caption(video.source.read_bytes(), segments=SEGMENTS),
    ):
        assert seconds_shown(network, call) == expected
    *_, last = windows(video, 8)
    window = replace(last.video, segments=((0, 8),))
    assert last.start > 7
    shown = seconds_shown(network, lambda: list(model.predict([window])))
    assert shown[0] - last.start == pytest.approx([2, 6], abs=0.8)
    with pytest.raises(InputError, match="looks at frames, so it needs the file"):
        model.caption(video.features, segments=SEGMENTS)


def test_the_loss_is_that_of_the_answer_in_the_models_own_chat_whatever_the_padding(job_with):
    writer = build_network(job_with()).eval().writer
    processor, none = writer._chat.processor, torch.zeros(0)
    prompts = [
        Prompt("", [], none, [grey(200)]),
        Prompt("an <image>", ["Dim."], none, [grey(0)] * 2),
    ]
    captions = ["It is a very light day.", "Dark <image>"]
    asked = [{"type": "image", "image": grey(200)}, {"type": "text", "text": REQUEST}]
    chat = [
        {"role": "user", "content": asked},
        {"role": "assistant", "content": [{"type": "text", "text": captions[0]}]},
    ]
    whole = processor.apply_chat_template(
        chat, tokenize=True, return_dict=True, return_tensors="pt"
    )
    count = writer.count(captions[:1])
    # Both templates end a turn with a marker and a line break.
    answer = whole["input_ids"][0, -count - 1 : -1]
    assert processor.decode(answer[:-1]).strip() == captions[0]
    with torch.inference_mode():
        logits = writer.model(**whole).logits[0, -count - 2 : -2]
        expected = torch.nn.functional.cross_entropy(logits, answer, reduction="sum")
        alone = [writer.loss([p], [c]).item() for p, c in zip(prompts, captions, strict=True)]
        assert alone[0] == pytest.approx(expected.item(), rel=1e-4)
        assert writer.loss(prompts, captions).item() == pytest.approx(sum(alone), rel=1e-4)
        assert writer.loss([prompts[0]._replace(frames=[grey(0)])], captions[:1]) != alone[0]


def test_lora_in_bf16_stores_the_language_models_adapters_alone(job_with):
    _, bundle = train(job_with({"writer.bf16": True, "writer.checkpointing": True}))
    weights = {k: v for k, v in Bundle.open(bundle).weights().items() if k.startswith("writer.")}
    assert all("lora_" in name and "vis" not in name for name in weights)
    assert {tensor.dtype for tensor in weights.values()} == {torch.float32}
    assert all(tensor.any() for tensor in weights.values())
    for bf16, dtype in [(True, torch.bfloat16), (False, torch.float32)]:
        assert load(bundle, settings={"writer.bf16": bf16}).network.writer.model.dtype == dtype


def test_checkpointing_runs_each_layer_twice_and_changes_no_gradient(job_with):
    def gradients_and_calls(checkpointing):
        job = job_with({"writer.checkpointing": checkpointing})
        network, calls = build_network(job).train(), []
        layer = network.writer.model.get_decoder().layers[0]
        layer.self_attn.register_forward_pre_hook(lambda *_: calls.append(1))
        network(batch_of(job, [0]))["caption"].sum.backward()
        return [p.grad for p in network.writer.parameters() if p.requires_grad], len(calls)

    (plain, once), (checkpointed, twice) = map(gradients_and_calls, (False, True))
    torch.testing.assert_close(checkpointed, plain)
    assert (once, twice) == (1, 2)


@pytest.mark.slow
def test_two_workers_give_the_gradients_of_one(job_with, tmp_path):
    no_dropout = {"model.dropout": 0, "model.feature_dropout": 0}
    job = job_with(no_dropout | {"writer.checkpointing": True, "validation.tuning_share": 0})
    for seen in on_two_ranks({"vision": job}, tmp_path):
        assert_same_gradients(seen["vision"], observe(job, accumulation=1))


def test_a_localiser_trains_beside_a_writer_that_does_not(job_with):
    job = job_with(recipe="spanwise-untrained")
    _, bundle = train(job)
    assert all(name.startswith("members.") for name in Bundle.open(bundle).weights())
    found = evaluation.predict(load(bundle), Shards.open(job.shards).records("val"))
    sentences = {event.sentence for events in found.values() for event in events}
    assert sentences
    assert not sentences & {"It is dark.", "An <image> of dawn."}


def test_a_card_without_videos_is_refused_before_any_training(base, shared_output):
    with pytest.raises(InputError, match="looks at frames, but the card demo has no `videos`"):
        checked_recipe("spanwise-demo", SMALL_DEMO | {"prepare.writer": base}, shared_output)
