import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from densecue import Event, load
from densecue.data.shards import Shards
from densecue.families.corpus import average_into
from densecue.families.framewise.decoding import CaptionBank, thinned
from densecue.families.framewise.preparer import Assets
from densecue.inference import evaluation
from densecue.metrics import Scorer
from densecue.training.examples import Examples
from densecue.training.loop import build_network
from tests.cases.toy_sets import write_scenes
from tests.local import SMALL_DEMO, batch_of, make_job, train


def test_it_learns_the_demo(shared_output):
    settings = {"dataset.generator.train_videos": 160, "dataset.generator.val_videos": 20}
    reports, _ = train(make_job("framewise-demo", shared_output, settings, "framewise"))
    assert reports[-1].scores["f1"] > 60
    assert reports[-1].scores["cider"] > 100


def test_padding_changes_no_loss(shared_output):
    job = make_job("framewise-demo", shared_output, SMALL_DEMO | {"model.members": 2})
    network, batch = build_network(job).eval(), batch_of(job, range(6))
    assert len(set(batch["frame_count"].tolist())) > 1
    alone = [network(batch_of(job, [row])) for row in range(6)]
    for name, term in network(batch).items():
        assert term.sum.item() == pytest.approx(sum(a[name].sum.item() for a in alone), rel=1e-4)


def test_the_votes_of_an_untrained_model_add_up_to_the_usual_count(shared_output):
    job = make_job("framewise-demo", shared_output, SMALL_DEMO)
    usual = Assets(Examples(job.examples).assets).events_per_video
    with torch.inference_mode():
        for video in build_network(job).eval().candidates(batch_of(job, range(3)), 1):
            assert video.votes.sum() == pytest.approx(usual, rel=1e-4)
            assert (np.diff(video.spans) > 0).all()


def test_with_every_caption_a_negative_sample_the_loss_is_the_plain_cross_entropy(shared_output):
    assets = Assets(Examples(make_job("framewise-demo", shared_output, SMALL_DEMO).examples).assets)
    bank, scores = CaptionBank(assets), torch.randn(3, len(assets.words))
    ids = torch.tensor([0, 4, len(assets.captions) - 1])
    words, weights = map(torch.from_numpy, assets.tf_idf([assets.captions[n] for n in ids]))
    true = {"caption_ids": ids, "caption_words": words, "caption_weights": weights}
    expected = F.cross_entropy(bank(scores) + bank.log_counts, ids, reduction="none")
    torch.testing.assert_close(bank.losses(scores, true, bank.draw(10_000)), expected)
    # Over the steps every caption is drawn, and the odds against the true one are right.
    torch.manual_seed(0)
    odds = torch.stack([bank.losses(scores, true, bank.draw(10)).expm1() for _ in range(400)])
    torch.testing.assert_close(odds.mean(dim=0), expected.expm1(), rtol=0.15, atol=0)


def test_thinning_keeps_a_long_event_whose_vote_is_spread_thin():
    votes = np.zeros((200, 200))
    votes[0, 3], votes[20:80, 140:200] = 1, 1 / 3600
    spans, kept = thinned(votes)
    assert kept[spans[:, 1] > 0.5].sum() == pytest.approx(1, abs=0.01)
    assert len(spans) < 200


def test_averaging_shares_a_row_between_the_parts_that_it_lies_in():
    features = np.array([[0.0], [3.0], [9.0]], np.float16)
    assert average_into(features, 2)[:, 0] == pytest.approx([1, 7])
    assert average_into(features, 6)[:, 0] == pytest.approx([0, 0, 3, 3, 9, 9])


def test_it_learns_from_speech_alone_at_any_length_and_with_overlaps(tmp_path):
    rng, foods = np.random.default_rng(0), ["leek", "kale", "okra", "corn", "rice", "tofu"]
    splits, speech = {"train": {}, "val": {}}, {}
    for number in range(60):
        duration, (one, other) = float(rng.choice([20, 90, 2000])), rng.permutation(foods)[:2]
        spans = [[0.1 * duration, 0.5 * duration], [0.4 * duration, 0.9 * duration]]
        video = {"timestamps": spans, "sentences": [f"chop the {one}", f"fry the {other}"]}
        splits["val" if number < 6 else "train"][f"v{number}"] = {"duration": duration, **video}
        times = {"start": [0.2 * duration, 0.7 * duration], "end": [0.3 * duration, 0.8 * duration]}
        speech[f"v{number}"] = {**times, "text": [f"now some {one}", f"then the {other}"]}
    card = {"splits": {s: f"{s}.json" for s in splits}, "speech": "speech.json", "features": None}
    for name, content in {**splits, "speech": speech}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    (tmp_path / "spoken.yaml").write_text(json.dumps(card))
    settings = {
        "dataset": str(tmp_path / "spoken.yaml"),
        # Sharp targets, and twice the steps that it needs, put each boundary on its nearest frame.
        "loss.boundary_blur": 0,
        "train": {"epochs": 24, "stop_after": 24},
        "validation.every": 24,
    }
    _, bundle = train(make_job("framewise-demo", tmp_path, settings))
    lines = [Event(20, 30, "now some okra"), Event(70, 80, "then the leek")]
    first, second = load(bundle).caption(None, 100, speech=lines)
    assert (first.sentence, second.sentence) == ("chop the okra", "fry the leek")
    assert [first.start, first.end, second.start, second.end] == pytest.approx(
        [10, 50, 40, 90], abs=6
    )


@pytest.mark.slow
def test_a_few_videos_of_clear_scenes_are_enough(tmp_path):
    settings = {"dataset": str(write_scenes(tmp_path / "scenes")), "validation.every": 100}
    job = make_job("framewise-auto", tmp_path, settings)
    shards = Shards.open(job.shards)
    found = evaluation.predict(load(train(job)[1]), shards.records("val"))
    # It scores about 96, and 75 without the rules for few videos.
    assert Scorer(shards.references("val"), "activitynet", ["f1"]).score(found).values["f1"] > 85
