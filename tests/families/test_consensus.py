import numpy as np
import pytest
from scipy import sparse

from densecue import DensecueError, Event
from densecue.config.decoding import Decoding, with_stored_decoding
from densecue.families.caption_overlap import CaptionTable
from densecue.families.consensus import (
    Prior,
    SampledCandidates,
    consensus,
    fit_decoding,
    span_iou,
    videos_to_judge,
)
from densecue.inference.decoder import finished
from densecue.metrics import Scorer
from densecue.metrics.protocols import THRESHOLDS

USUAL = Prior([[0.8, 1.0, 1.0]], count_factor=3.0, count_power=0.0, captions={"stir": 1.0})


def decoded(drawn, prior=None, **settings):
    return consensus(SampledCandidates.of(100.0, drawn), Decoding(**settings), prior)


def spans(events):
    return [(round(event.start), round(event.end)) for event in events]


def test_many_near_samples_outvote_the_likeliest_one():
    near = [(0.5 + shift, 0.7 + shift, "stir", 0.2) for shift in (-0.02, 0, 0.02)]
    (event,) = decoded([(0.0, 0.2, "chop", 0.4), *near])
    assert event == Event(50, 70, "stir")
    # Its own vote passes four thresholds, and each neighbour's three.
    assert event.confidence == pytest.approx(0.2 + 2 * 0.2 * 3 / 4, rel=0.002)


def test_a_preference_for_short_spans_changes_the_choice_and_not_the_count():
    drawn = [(0.0, 0.8, "simmer", 0.6), (0.9, 0.95, "salt", 0.4)]
    assert spans(decoded(drawn)) == [(0, 80)]
    (event,) = decoded(drawn, short_preference=0.5)
    assert event == Event(90, 95, "salt")
    # A sixteenth of the length weighs four times as much.
    assert event.confidence == pytest.approx(1.6 / 2.2, rel=0.002)


def test_doubt_about_the_caption_lowers_the_confidence():
    drawn = [(0.0, 0.5, "stir", 0.6), (0.0, 0.5, "chop", 0.4)]
    (now,), (then,) = decoded(drawn, captions="likeliest"), decoded(drawn, version=1)
    assert (now.confidence, then.confidence) == pytest.approx((0.6, 1))


def test_a_videos_other_events_decide_between_captions_of_two_dishes():
    class Dishes(SampledCandidates):
        training_videos = sparse.csr_array([[1.0, 1, 0], [0, 0, 1]])

    drawn = [(0.0, 0.4, "brew tea", 1.0), (0.6, 1.0, "add milk", 0.4), (0.6, 1.0, "add eggs", 0.6)]

    def sentences(weight):
        events = consensus(Dishes.of(100.0, drawn), Decoding(context_weight=weight), None)
        return [event.sentence for event in events]

    assert sentences(0.0) == ["brew tea", "add eggs"]
    assert sentences(1.0) == ["brew tea", "add milk"]


def test_each_span_is_the_one_that_newly_hits_the_most():
    rng = np.random.default_rng(0)
    edges, votes = np.sort(rng.random((40, 2))), rng.dirichlet(np.ones(40)) * 6
    passed = sum(span_iou(edges, edges) > threshold for threshold in THRESHOLDS)
    chosen = []
    for _ in range(6):
        chosen.append(max(range(40), key=lambda new: passed[[*chosen, new]].max(axis=0) @ votes))
    found = decoded([(*e, "a", v) for e, v in zip(edges, votes, strict=True)], max_overlap=1.0)
    np.testing.assert_allclose(
        [(e.start, e.end) for e in found], sorted(100 * edges[chosen], key=tuple)
    )


def test_the_count_is_the_sum_of_the_votes_unless_the_settings_say_otherwise():
    drawn = [(start / 10, (start + 1) / 10, "a", 0.2) for start in range(10)]
    assert len(decoded(drawn)) == 2
    assert len(decoded(drawn, count_scale=2.0)) == 4
    assert len(decoded(drawn, min_events=5)) == 5
    assert len(decoded(drawn, USUAL, count_prior=1.0)) == 3


def test_events_do_not_overlap_beyond_the_limit():
    drawn = [(0.0, 0.5, "a", 1.0), (0.1, 0.6, "a", 0.9), (0.7, 0.9, "a", 0.1)]
    assert spans(decoded(drawn)) == [(0, 50), (70, 90)]
    assert spans(decoded(drawn, max_overlap=0.7)) == [(0, 50), (10, 60)]


def test_two_events_are_not_given_up_for_a_span_that_half_fits_both():
    drawn = [
        (0.1, 0.55, "a", 0.9),
        (0.4, 0.9, "b", 0.9),
        (0.1, 0.9, "a", 0.2),
        (0, 0.05, "c", 0.01),
    ]
    assert spans(decoded(drawn)) == [(10, 55), (40, 90)]
    assert spans(decoded(drawn, version=1)) == [(0, 5), (10, 90)]


def test_precision_counts_a_second_hit_of_a_likely_event():
    drawn = [(0.0, 0.6, "a", 0.3), (0.0, 0.4, "a", 1.2), (0.8, 0.9, "a", 0.25)]
    assert spans(decoded(drawn, max_overlap=0.7)) == [(0, 40), (80, 90)]
    assert spans(decoded(drawn, max_overlap=0.7, precision_weight=1.0)) == [(0, 40), (0, 60)]


def test_leaning_on_the_usual_spans_keeps_the_models_words():
    drawn = [(0.0, 0.2, "chop", 1.0)]
    assert decoded(drawn, USUAL, span_prior=0.4) == [Event(0, 20, "chop")]
    assert decoded(drawn, USUAL, span_prior=0.6) == [Event(80, 100, "chop")]


def test_leaning_on_the_usual_captions_lets_one_be_chosen():
    drawn = [(0.0, 0.2, "chop", 0.7), (0.0, 0.2, "stir", 0.3)]
    assert decoded(drawn, USUAL, caption_prior=0.2)[0].sentence == "chop"
    assert decoded(drawn, USUAL, caption_prior=0.4)[0].sentence == "stir"
    assert decoded(drawn[:1], USUAL, caption_prior=0.6)[0].sentence == "stir"


def test_the_consensus_caption_shares_the_most_with_the_others():
    votes = {"a dog barks": 0.4, "chop the red onion": 0.3, "chop the red pepper": 0.29}
    drawn = [(0.0, 1.0, caption, vote) for caption, vote in votes.items()]
    assert decoded(drawn)[0].sentence == "chop the red onion"
    assert decoded(drawn, captions="likeliest")[0].sentence == "a dog barks"


def test_under_a_repeat_penalty_the_surer_span_keeps_the_caption():
    drawn = [(0.0, 0.3, "stir", 0.6), (0.0, 0.3, "pour", 0.4), (0.5, 0.9, "stir", 1.0)]
    assert [e.sentence for e in decoded(drawn)] == ["stir", "stir"]
    assert [e.sentence for e in decoded(drawn, repeat_penalty=0.5)] == ["pour", "stir"]


def test_expected_overlap_is_the_mean_cosine_of_the_ngrams():
    _, overlap = CaptionTable(["a b c d", "A b x y."]).expected_overlap(np.array([[1.0, 0]]))
    assert overlap[0] == pytest.approx([1, (2 / 4 + 1 / 3) / 4], abs=0.002)


@pytest.mark.parametrize(
    ("less_likely", "likelier"),
    [
        ("लड़का दरवाज़ा", "लड़की दरवाज़ा"),
        ("一个男孩打开门", "一个女孩打开门"),
        ("Turn dial to +5", "Turn dial to -5"),
        ("Code in C++", "Code in C#"),
        ("👍", "👎"),
        ("stop the car", "Stop the car!"),
        ("pour in the milk", "Stir"),
    ],
)
def test_of_two_captions_the_likelier_wins_in_any_script(less_likely, likelier):
    drawn = [(0.0, 1.0, less_likely, 0.4), (0.0, 1.0, likelier, 0.6)]
    assert decoded(drawn)[0].sentence == likelier


def test_a_recipe_stored_without_a_version_decodes_as_it_did():
    stored = Decoding(**with_stored_decoding({"decoding": {"method": "consensus"}})["decoding"])
    drawn = [(0.0, 1.0, "to +5", 0.4), (0.0, 1.0, "to -5", 0.6)]
    for settings in (stored, stored.at_defaults()):
        assert consensus(SampledCandidates.of(1.0, drawn), settings, None)[0].sentence == "to +5"
    assert not stored.drops_repeats
    assert with_stored_decoding({"decoding": Decoding().to_json()})["decoding"]["version"] == 2


@pytest.mark.parametrize("sharpness", [0, 2, 8])
def test_a_large_table_is_searched_in_part_and_its_best_caption_is_nearly_found(sharpness):
    rng = np.random.default_rng(0)
    words = rng.zipf(1.4, size=(6000, 8)) % 500
    table = CaptionTable(list(dict.fromkeys(" ".join(map(str, row)) for row in words)))
    beliefs = np.exp(sharpness * rng.normal(size=(5, len(table.captions))))
    beliefs /= beliefs.sum(axis=1, keepdims=True)
    _, exact = table.expected_overlap(beliefs, version=1)
    places, overlap = table.expected_overlap(beliefs)
    assert len(places) < len(table.captions) / 4
    assert (exact[range(5), places[overlap.argmax(axis=1)]] > 0.9 * exact.max(axis=1)).all()


def test_no_sentence_comes_twice_over_overlapping_spans():
    events = [
        Event(0, 12, "Stir.", 0.3),
        Event(5, 15, "stir", 0.9),
        Event(6, 16, "pour", 0.1),
        Event(7, 8, "stir", 0.2),
        Event(14, 30, "stir", 0.5),
        Event(40, 50, "stir", 0.4),
    ]
    kept = [Event(5, 15, "stir"), Event(6, 16, "pour"), Event(15, 30, "stir"), events[-1]]
    assert finished(events, Decoding(method="consensus")) == kept
    assert finished(events, Decoding(drop_repeats=True)) == kept
    assert finished(events, Decoding()) == events
    assert finished(events, Decoding(method="consensus", drop_repeats=False)) == events


def test_fitting_keeps_one_event_where_videos_have_one():
    steps = ["a boy opens the door", "a man cuts an onion", "a woman washes a plate"]
    truth = {str(n): [Event(10, 40, steps[n % 3])] for n in range(9)}
    beliefs = {
        video: SampledCandidates.of(100.0, [(0.1, 0.4, e.sentence, 1.0), (0.6, 0.9, "no", 0.3)])
        for video, (e,) in truth.items()
    }
    scorer = Scorer([truth], "activitynet", ["cider", "f1"], for_fitting=True)

    def predictions(settings):
        return {video: consensus(belief, settings, USUAL) for video, belief in beliefs.items()}

    fitted = fit_decoding(
        Decoding(), lambda s: scorer.score(predictions(s)).objective_by_video({"cider": 1, "f1": 1})
    )
    assert predictions(fitted) == truth


def test_no_sample_gives_no_event_and_a_diverged_model_an_error():
    assert decoded([(0.5, 0.5, "empty", 1.0)]) == []
    with pytest.raises(DensecueError, match="not finite"):
        decoded([(0.0, 0.5, "a", np.nan)])


def test_the_prior_has_the_usual_spans_and_a_count_that_grows_with_the_duration():
    def video(events):
        return 10.0 * events, [Event(10 * n, 10 * n + 10, "a") for n in range(events)]

    prior = Prior.fit({str(n): video(2 if n % 2 else 8) for n in range(200)})
    assert [prior.count(20), prior.count(80)] == pytest.approx([2, 8], rel=0.02)
    assert sum(share for *_, share in prior.spans) == pytest.approx(1)
    assert [0.0, 0.5, 0.1] in prior.spans


@pytest.mark.parametrize(("videos", "judged"), [(1, 1), (399, 399), (401, 400), (5000, 400)])
def test_fitting_judges_a_bounded_sample_from_the_whole_split(videos, judged):
    sample = videos_to_judge([str(n) for n in range(videos)])
    assert len(sample) == judged
    assert max(map(int, sample)) >= 0.99 * (videos - 1)


def test_fitting_takes_steady_gains_and_leaves_noise():
    noise = np.resize([-9.0, 10.0], 20)

    def judge(settings):
        steady = (settings.span_prior == 0.7) + (settings.method == "consensus")
        return np.full(20, float(steady)) + noise * (settings.temperature == 2)

    assert fit_decoding(Decoding(fit=True), judge) == Decoding(
        method="consensus", span_prior=0.7, drop_repeats=True
    )
    native = fit_decoding(Decoding(), lambda s: np.full(5, float(s.method == "native")))
    assert (native.method, native.drops_repeats) == ("native", True)


def test_two_videos_fit_nothing():
    fitted = fit_decoding(Decoding(fit=True), lambda s: np.full(2, s.span_prior))
    assert fitted == Decoding(drop_repeats=True)
