"""Summaries as the jobs write them, and a reader of the finished page."""

import shutil
from html.parser import HTMLParser

from densecue.files import write_json
from densecue.inference.bundle import Bundle
from densecue.report.page import write_page
from densecue.report.review import review_predictions
from densecue.runs.summary import Summary


def summary_of(**changes):
    return {
        "format_version": 1,
        "name": "run",
        "folder": "/elsewhere/run",
        "run_id": "0" * 32,
        "family": "mccl",
        "dataset": "demo",
        "synthetic": True,
        "selection": {"split": "val", "objective": "cider", "protocol": "activitynet"},
        "epochs": 1,
        "best_epoch": 1,
        **changes,
    }


def as_run(folder, bundle, **changes):
    """A run that was moved to `folder` after it ended."""
    shutil.copytree(bundle, folder / "model")
    scores = Bundle.open(bundle).training["scores"]
    recorded = {"scores": scores, "model": {"bundle": "/elsewhere/run/model"}}
    write_json(folder / "summary.json", summary_of(**recorded | changes))
    return scores


def reviewed(predictions, *references, duration=10.0):
    review = review_predictions(predictions, references, "val", "activitynet")
    for video in review.videos:
        video.duration = duration
    return review


def page_of(folder, review, **changes):
    write_page(folder / "report.html", Summary(**summary_of(**changes)), review, {}, {})
    return Page(folder / "report.html")


class Page(HTMLParser):
    """The page's tags, and the text and table rows of each section."""

    def __init__(self, path):
        super().__init__()
        self.tags, self._section, self._cell = [], "", None
        self._texts, self._rows = {"": []}, {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes)["id"]
            self._texts[self._section], self._rows[self._section] = [], []
        elif tag == "tr":
            self._rows[self._section].append([])
        elif tag in ("td", "th"):
            self._cell = []
            self._rows[self._section][-1].append(self._cell)

    def handle_endtag(self, tag):
        if tag in ("tr", "table"):
            self._cell = None

    def handle_data(self, data):
        self._texts[self._section].append(data)
        if self._cell is not None:
            self._cell.append(data)

    def text(self, section):
        return _joined(self._texts[section])

    def rows(self, section):
        return [[_joined(cell) for cell in row] for row in self._rows[section]]


def _joined(pieces):
    return " ".join(" ".join(pieces).split())
