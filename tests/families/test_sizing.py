"""Settings that follow from the data, and warnings where fixed ones do not fit it."""

from dataclasses import replace

import pytest

from densecue import InputError
from densecue.config.card import load_card
from densecue.data.prepare import prepare_shards
from densecue.data.profile import Profile, Quantiles
from densecue.families import NAMES, load_recipe, stages
from densecue.search.plan import plan_search
from densecue.training.loop import Loop
from tests.local import CPU, SMALL_DEMO, batch_of, make_job, profiler

DEMO = {"dataset": "demo", **SMALL_DEMO}


@pytest.fixture(scope="module")
def profile(shared_output):
    return profiler(shared_output)(load_recipe("mccl-demo", SMALL_DEMO).dataset)


def sized(name, profile, settings=None):
    return load_recipe(name, DEMO, settings or {}, profile_of=lambda _: profile)


def test_the_profile_of_real_data(real_data, shared_output):
    card = load_card("captaincook", {"root": str(real_data / "captaincook")})
    profile = Profile.of(prepare_shards(card, shared_output))
    assert (profile.videos, profile.events, profile.events_per_video.median) == (81, 1042, 11)
    assert "words per caption" in profile.describe()
    recipe = sized("mccl-auto", profile)
    assert recipe.model.queries > recipe.model.max_events >= 23
    assert recipe.prepare.frames >= 1 / profile.event_share.p10


@pytest.mark.parametrize("family", NAMES)
@pytest.mark.parametrize("size", [1e-3, 1, 1e6])
def test_any_profile_gives_a_valid_recipe(profile, family, size):
    alike = {
        n: Quantiles(*[size] * 4) for n, v in vars(profile).items() if isinstance(v, Quantiles)
    }
    count = max(1, int(size))
    extreme = replace(profile, **alike, videos=count, events=count, distinct_captions=count)
    assert 1 <= sized(f"{family}-auto", extreme).train.epochs <= 100


@pytest.mark.parametrize(("events", "width"), [(4999, 64), (9000, 128), (40_000, 256)])
def test_mccls_width_follows_the_events(profile, events, width):
    assert sized("mccl-auto", replace(profile, events=events)).model.width == width


def test_free_captions_from_speech_alone_get_a_narrow_localiser_that_trains_long(profile):
    free = replace(profile, videos=1000, events=8000, distinct_captions=8000)
    seen = sized("framewise-auto", free)
    heard = sized("framewise-auto", replace(free, has_features=False))
    assert (seen.model.width, seen.train.epochs, seen.loss.caption_weight) == (192, 4, 1)
    assert (heard.model.width, heard.train.epochs, heard.loss.caption_weight) == (64, 16, 0.2)
    assert (seen.decoding.short_preference, heard.decoding.short_preference) == (0.6, 0)


def test_a_given_value_wins_and_the_rules_build_on_it(profile):
    recipe = sized("sali4vid-auto", profile, {"prepare.frames": 10, "train.batch_size": 1})
    assert (recipe.prepare.frames, recipe.prepare.text.time_bins) == (10, 11)
    assert recipe.train.epochs < sized("sali4vid-auto", profile).train.epochs
    assert sized("mccl-auto", profile, {"prepare.frames": 4}).prepare.retrieval.chunks == 4


def test_any_recipe_can_ask_for_a_rule_and_the_choice_is_shown(profile, caplog):
    with caplog.at_level("INFO", "densecue"):
        assert sized("mccl-youcook2", profile, {"model.queries": "auto"}).model.queries == 25
    assert "model.queries=25" in caplog.text
    with pytest.raises(InputError, match=r"train\.lr has no rule for auto"):
        sized("mccl-auto", profile, {"train.lr": "auto"})


@pytest.mark.parametrize("family", NAMES)
def test_an_auto_recipe_trains_in_bf16_as_it_would_on_a_gpu(shared_output, family):
    settings = {
        "sali4vid": {"prepare.text.t5": None, "model.learned_saliency": True},
        "spanwise": {"prepare.writer": None, "init_from": None},
    }.get(family)
    losses = []
    for precision in ("fp32", "bf16"):
        own = DEMO | {"train.precision": precision} | (settings or {})
        job = make_job(f"{family}-auto", shared_output, own, name="unsaved")
        stepper = Loop(job, CPU).stepper
        stepper.network.eval()
        stepper.backward([batch_of(job, range(4))])
        gradients = [p.grad for p in stepper.network.parameters() if p.grad is not None]
        assert all(gradient.isfinite().all() for gradient in gradients)
        losses.append(stepper.take_losses()["total"])
    assert losses[1] == pytest.approx(losses[0], rel=0.05)


@pytest.mark.parametrize("setting", ["train.precision", "validation.precision"])
def test_a_precision_of_auto_is_no_size(shared_output, setting):
    recipe = load_recipe("mccl-demo", {setting: "auto"}, profile_of=profiler(shared_output))
    assert (recipe.train.precision, recipe.validation.precision) == ("auto", "auto")


def test_sali4vid_auto_has_the_papers_parts_and_shares_its_first_stage_with_vid2seq(profile):
    ours, plain = (stages(sized(f"{name}-auto", profile)) for name in ("sali4vid", "vid2seq"))
    parts = [(s.prepare.saliency.enabled, s.prepare.retrieval.enabled) for s in (*ours, *plain)]
    assert parts == [(False, False), (True, True), (False, False), (False, False)]
    assert (ours[0], ours[1].train) == (plain[0], plain[1].train)
    assert ours[1].model.grounding.lr < ours[0].model.grounding.lr
    spoken = sized("sali4vid-auto", replace(profile, has_features=False)).prepare
    assert (spoken.saliency.enabled, spoken.retrieval.enabled) == (False, False)


def test_sali4vid_auto_from_another_start_gets_the_whole_schedule(profile, tmp_path):
    first, second = stages(sized("sali4vid-auto", profile))
    assert second.train.epochs < first.train.epochs
    for start in (None, str(tmp_path)):
        assert sized("sali4vid-auto", profile, {"init_from": start}).train == first.train


def test_the_auto_spaces_search_the_papers_settings(profile):
    parts = plan_search("auto", DEMO, lambda _: profile).parts
    sali4vid, mccl = (
        {name.rpartition(".")[2] for name in parts[f"{family}-auto"].space.parameters}
        for family in ("sali4vid", "mccl")
    )
    weights = {f"{term}_weight" for term in ("giou", "caption", "semantic", "triplet", "mil")}
    assert {"alpha", "beta", "k"} <= sali4vid
    assert {"k", "count", "triplet_samples", *weights} <= mccl
