"""The page, from predictions that are written here."""

import re

import pytest

from densecue.families.interface import Curve, HeatMap, Spans
from densecue.report.page import write_page
from densecue.report.repetition import repetition
from densecue.runs.summary import Curve as LearningCurve
from densecue.runs.summary import Summary
from densecue.schema import Event
from tests.report.pages import page_of, reviewed, summary_of

CHOP, FRY = Event(0, 4, "chop the onion"), Event(5, 9, "fry it slowly")
TRUTH = {"right": [CHOP], "wrong-words": [CHOP], "half": [CHOP, FRY], "silent": [FRY]}
PREDICTED = {
    "silent": [],
    "wrong-words": [Event(0, 4, "wash a pot")],
    "half": [CHOP],
    "right": [Event(0, 4, "Chop the onion.")],
}


def trial(number, objective, status="finished", **settings):
    scores = objective and {"cider": objective}
    outcome = {"objective": objective, "scores": scores, "epochs": 3, "best_epoch": 2}
    return {"number": number, "status": status, "chosen_by": "tpe", "settings": settings, **outcome}


def test_videos_are_ranked_by_times_and_words(tmp_path):
    review = reviewed(PREDICTED, TRUTH)
    assert [video.score for video in review.videos] == pytest.approx([100, 250 / 3, 50, 0])
    page = page_of(tmp_path, review)
    for section, expected in {
        "best": ["right rank 1", "half rank 2"],
        "worst": ["silent rank 4", "wrong-words rank 3"],
        "all": ["right rank 1", "half rank 2", "wrong-words rank 3", "silent rank 4"],
    }.items():
        assert re.findall(r"\S+ rank \d", page.text(section)) == expected
    assert ["2", "0:05.0–0:09.0", "fry it slowly ✗ missed", "0.00"] in page.rows("best")
    assert ["1", "0:00.0–0:04.0", "wash a pot ✗ wrongly worded", "1.00"] in page.rows("worst")
    assert ["No event"] in page.rows("worst")


def test_each_annotation_set_has_its_own_track(tmp_path):
    review = reviewed({"a": [FRY], "b": [FRY]}, {"a": [CHOP]}, {"a": [FRY], "b": [CHOP]})
    assert [(video.id, video.f1) for video in review.videos] == [("a", 100), ("b", 0)]
    page = page_of(tmp_path, review)
    assert "True, set 2" in page.text("best")
    assert "True, set" not in page.text("worst")


def test_repetition_counts_within_a_video():
    again = Event(6, 7, "Chop  the onion.")
    figures = repetition([[CHOP, again, FRY], [CHOP], []])
    assert (figures.rate, figures.distinct, figures.events_per_video) == (1 / 4, 2, 4 / 3)
    assert figures.commonest == [("chop the onion", 3 / 4), ("fry it slowly", 1 / 4)]
    assert repetition([[]]).rate == 0


def test_a_search_shows_trials_importances_reruns_and_the_blind_guess(tmp_path):
    review = reviewed(PREDICTED, TRUTH)
    f1 = review.scores["f1"]
    failed = trial(2, None, "failed", lr=0.1, shape="flat") | {"error": "the loss is NaN"}
    page = page_of(
        tmp_path,
        review,
        selection={"split": "tuning", "objective": "cider", "protocol": "activitynet"},
        trials=[trial(0, 20.0, lr=1e-4, shape=None), trial(1, 30.0, lr=0.01, shape="peak"), failed],
        best_trial=1,
        importances={"shape": 0.25, "lr": 0.75},
        reporting={"split": "val", "scores": {"f1": f1, "cider": float("nan")}},
        baseline={"caption": "stir", "spans": [[0, 0.5]], "scores": {"val": {"f1": 12.0}}},
        reruns={
            "split": "tuning",
            "verdict": "The gain is within noise.",
            "candidates": [{"trial": 0, "is_first": True, "objectives": [19, 21], "mean": 20}],
        },
    )
    assert page.rows("scores") == [
        ["", "Split", "cider", "f1"],
        ["Model", "tuning chose the model", "30.0", "–"],
        ["Model", "val had no part in the choice", "–", f"{f1:.1f}"],
        ["Blind guess", "val", "–", "12.0"],
    ]
    assert "stir ” at 0–50% of every video" in page.text("scores")
    assert page.rows("search") == [
        ["lr", "75%", ""],
        ["shape", "25%", ""],
        ["Trial", "Mean", "Deviation", "cider on tuning, by seed"],
        ["0 the starting settings", "20.0", "–", "19.0, 21.0"],
        ["Trial", "Chosen by", "Status", "Epochs", "cider", "lr", "shape"],
        ["0", "tpe", "finished", "3", "20.0", "0.0001", "None"],
        ["1 ◆", "tpe", "finished", "3", "30.0", "0.01", "peak"],
        ["2", "tpe", "failed the loss is NaN", "3", "–", "0.1", "flat"],
    ]
    assert "The gain is within noise." in page.text("search")


def test_scores_that_the_predictions_do_not_give_are_set_apart(tmp_path):
    rows = page_of(tmp_path, reviewed(PREDICTED, TRUTH), scores={"f1": 1.0}).rows("scores")
    assert [(row[0], row[rows[0].index("f1")]) for row in rows[1:]] == [
        ("Model", "1.0"),
        ("This page", "68.2"),
    ]


def test_a_split_that_the_run_did_not_score_is_scored(tmp_path):
    selection = {"split": "tuning", "objective": "f1", "protocol": "activitynet"}
    page = page_of(tmp_path, reviewed(PREDICTED, TRUTH), scores={"f1": 1.0}, selection=selection)
    header, *_, row = page.rows("scores")
    assert (row[1], row[header.index("f1")]) == ("val not in the run's record", "68.2")


def test_all_text_stays_text_and_nothing_is_fetched(tmp_path):
    text = "\"'></svg></title><script src=//host/a.js></script><img src=x> &amp; {{ 7 * 7 }}"
    events = [Event(0, 5, text), Event(5, 6, "half an emoji \ud83d")]
    review = reviewed({text: events}, {text: events})
    review.videos[0].panels = [
        Curve(text, text, [0.5]),
        Spans(text, text, events),
        HeatMap(text, text, {text: [1.0]}),
    ]
    page = page_of(
        tmp_path,
        review,
        name=text,
        trials=[trial(0, 1.0, text, **{text: text}) | {"error": text}],
        importances={text: 1},
        baseline={"caption": text, "spans": [], "scores": {}},
        reruns={"split": text, "verdict": text, "candidates": []},
    )
    assert ["1", "0:00.0–0:05.0", text, "1.00"] in page.rows("all")
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link", "iframe"}
    attributes = [item for _, attributes in page.tags for item in attributes.items()]
    assert [
        value for name, value in attributes if name in ("src", "href") and value[0] != "#"
    ] == []
    assert not re.search(r"url\(|@import", page.text(""))


def test_many_videos_come_in_closed_groups(tmp_path):
    videos = {f"video-{number:03}": [CHOP, FRY] for number in range(120)}
    page = page_of(tmp_path, reviewed(videos, videos))
    assert re.findall(r"video-\d+", page.text("all")) == list(videos)
    assert [attributes for tag, attributes in page.tags if tag == "details"] == 3 * [
        {"class": "group"}
    ]
    assert page.text("best").count("video-") == page.text("worst").count("video-") == 5


def test_a_setting_is_plotted_by_size_by_logarithm_or_by_name(tmp_path):
    trials = [
        trial(0, 20.0, lr=1e-5, width=0, shape="$平$", is_on=True),
        trial(1, 30.0, lr=1e-3, width=2, shape=None, is_on=False),
    ]
    page = page_of(tmp_path, reviewed(PREDICTED, TRUTH), trials=trials, best_trial=1)
    for labels in ("1e\N{MINUS SIGN}05 0.0001 0.001", "0 1 2", "$平$ None", "False True"):
        assert labels in page.text("search")


def test_the_errors_and_the_timelines_come_before_the_search(tmp_path):
    predicted = PREDICTED | {"right": [CHOP, Event(0, 4, CHOP.sentence)]}
    trials = [trial(0, 20.0, lr=0.1), trial(1, 30.0, lr=0.2)]
    page = page_of(tmp_path, reviewed(predicted, TRUTH), trials=trials, best_trial=1)
    sections = [attributes["id"] for tag, attributes in page.tags if tag == "section"]
    assert sections == ["scores", "errors", "best", "worst", "all", "repetition", "search"]
    assert [row[1] for row in page.rows("errors")[1:6]] == ["2", "0", "1", "0", "1"]
    assert ["1", "chop the onion", "wash a pot"] in page.rows("errors")
    assert page.text("all").count("✗ duplicate") == 1


def test_no_plot_has_a_single_dot(tmp_path):
    def plots(trials, epochs):
        summary = Summary(**summary_of(trials=trials, best_trial=0))
        charts = {"loss": [LearningCurve("a", True, [(n, 1.0) for n in range(epochs)])]}
        write_page(path := tmp_path / "page.html", summary, reviewed(PREDICTED, TRUTH), charts, {})
        return re.findall(r"<figcaption>([^< ]+)", path.read_text())

    assert plots([trial(0, 20.0, lr=0.1), trial(1, None, "failed", lr=0.2)], epochs=1) == []
    trials = [trial(0, 20.0, lr=0.1, held=1, own=1), trial(1, 30.0, lr=0.2, held=1)]
    assert plots(trials, epochs=2) == ["loss", "trial", "lr"]


def test_a_grid_shows_its_table(tmp_path):
    scores, gap = {"f1": {"mean": 2, "sd": 1}}, {"f1": {"difference": 0, "low": -1, "high": 1}}
    row = {"seeds": 2, "scores": scores, "note": "", "is_baseline": False, "differences": gap}
    table = [row | {"row": "A", "is_baseline": True, "differences": {}}, row | {"row": "<b>"}]
    page = page_of(tmp_path, reviewed(PREDICTED, TRUTH), trials=[trial(0, 1.0)], table=table)
    assert page.rows("search")[2:5] == [
        ["<b>", "2.00 ± 1.00", "2", ""],
        ["row", "f1"],
        ["<b>", "+0.00 [-1.00, +1.00]"],
    ]
