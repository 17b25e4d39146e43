import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from densecue import score
from densecue.data.shards import Shards
from densecue.families.network import collate
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.training.examples import Examples
from densecue.training.loop import Loop
from densecue.training.validation import Validator
from tests.families.sali4vid.small import spoken_videos
from tests.local import CPU, batch_of, make_job, train


@pytest.fixture(scope="module")
def demo(output):
    """Both stages of the demo recipe at full length: the job of the second, and its model."""
    _, start = train(make_job("sali4vid-demo-stage1", output, name="demo-1"))
    job = make_job("sali4vid-demo", output, name="demo-2", start=start)
    return job, Captioner(Bundle.open(train(job)[1]), "cpu")


@pytest.mark.slow
def test_the_demo_model_uses_the_features(demo):
    job, captioner = demo
    videos, events = zip(*Shards.open(job.shards).records("val"), strict=True)
    references = {video.id: true for video, true in zip(videos, events, strict=True)}
    swapped = [replace(video, features=videos[i - 1].features) for i, video in enumerate(videos)]
    found = [dict(captioner.predict(given)) for given in (videos, swapped)]
    cider = score(found[0], references, metrics=["cider"]).values["cider"]
    assert cider == pytest.approx(captioner.bundle.training["objective"])

    def share_of_true_verbs(predictions):
        verbs = {id_: {e.sentence.split()[0] for e in true} for id_, true in references.items()}
        return np.mean(
            [e.sentence.split()[0] in verbs[id_] for id_, own in predictions.items() for e in own]
        )

    # A verb tells only what the frames show. CIDEr would also move with the spans' last seconds.
    true_share, swapped_share = map(share_of_true_verbs, found)
    # By chance it is about a third, and the trained model has nearly all right.
    assert true_share > 0.65 > swapped_share


@pytest.mark.slow
def test_predictions_do_not_change_with_the_validation_labels(demo, output, tmp_path):
    job, captioner = demo
    labels = json.loads((Path(job.recipe.dataset.root) / "val.json").read_text())
    for annotation in labels.values():
        annotation.update(timestamps=[[0, 1]], sentences=["walk the dog"])
    (tmp_path / "val.json").write_text(json.dumps(labels))
    changes = {"root": job.recipe.dataset.root, "generator": None}
    changes["splits"] = {"val": str(tmp_path / "val.json")}
    relabelled = make_job("sali4vid-demo", output, {"dataset": changes})

    def validate(job):
        examples = Examples(job.examples)
        validator = Validator(job.recipe, Shards.open(job.shards), examples)
        predictions = validator.predict(captioner.network, examples.read(validator.rows), CPU)
        return predictions, validator.score(predictions)["cider"]

    (before, cider_before), (after, cider_after) = validate(job), validate(relabelled)
    assert before == after
    assert cider_before > cider_after == 0


@pytest.mark.slow
def test_a_small_model_learns_real_videos_from_their_speech_alone(real_data, tmp_path):
    # The frames are all alike, and the model is not told the duration.
    card = spoken_videos(real_data, tmp_path / "data", 4, lambda: np.ones((1, 8)), events=4)
    settings = {
        "dataset": card,
        "prepare.text": {"time_bins": 100},
        "model.time_smoothing": 0,
        "model.decoding.max_tokens": 256,
    }
    job = make_job("sali4vid-demo-stage1", tmp_path, settings)
    stepper, batch = Loop(job, CPU).stepper, batch_of(job, range(4))
    examples = Examples(job.examples)
    inputs = collate(list(examples.read(examples.validation_rows)), CPU)

    def is_learned():
        found = stepper.network.eval().search(inputs)[0][:, 1 : batch["target"].shape[1] + 1]
        return torch.equal(found, batch["target"])

    # One round is usually enough. Where rounding or the seed makes it slower, it gets more.
    for step in range(1000):
        stepper.network.train()
        stepper.backward([batch | {"seed": batch["seed"] + 4 * step}])
        stepper.update(1 - step % 200 / 200)
        if step % 200 == 199 and is_learned():
            break

    predictions = stepper.network.eval().predict(inputs)
    records = Shards.open(job.shards).records("val")
    for found, (video, true) in zip(predictions, records, strict=True):
        assert [e.sentence for e in found] == [e.sentence for e in true]
        times = [np.array([(e.start, e.end) for e in events]) for events in (found, true)]
        assert times[0] == pytest.approx(times[1], abs=video.duration / 99)


@pytest.mark.long
def test_one_step_and_one_beam_search_at_the_papers_size(real_data, tmp_path):
    """The real T5-base and the longest real transcripts, with random features and store."""
    rng = np.random.default_rng(0)
    card = spoken_videos(real_data, tmp_path / "data", 2, lambda: rng.normal(size=(300, 768)))
    np.save(tmp_path / "store.npy", rng.normal(size=(100, 768)))
    settings = {
        "dataset": card,
        "init_from": None,
        "prepare.retrieval.store.embeddings": str(tmp_path / "store.npy"),
        "validation.metrics": ["cider"],
    }
    job = make_job("sali4vid-youcook2", tmp_path, settings)
    assert Examples(job.examples).counts["transcripts cut to 1000 tokens (training)"] == 2
    stepper, pieces = Loop(job, CPU).stepper, [batch_of(job, [row]) for row in range(2)]
    network = stepper.network
    assert (pieces[0]["frames"].shape, pieces[0]["speech"].shape) == ((1, 100, 768), (1, 1000))
    assert network.t5.shared.weight.shape == (32_200, 768)

    before = {name: parameter.clone() for name, parameter in network.named_parameters()}
    stepper.backward(pieces)
    stepper.update(100.0)  # At the recipe's rate, a step is lost in rounding T5's largest weights.
    assert all(0 < loss < 100 for loss in stepper.take_losses().values())
    assert [n for n, now in network.named_parameters() if torch.equal(now, before[n])] == []

    beams = []
    network.t5.lm_head.register_forward_hook(lambda _, __, logits: beams.append(logits))
    with torch.inference_mode():
        (events,) = network.eval().predict(pieces[0])
    assert {logits.shape for logits in beams} == {(1, 4, 32_200)}
    assert all(logits.isfinite().all() for logits in beams)
    assert all(0 <= event.start < event.end <= pieces[0]["duration"] for event in events)
