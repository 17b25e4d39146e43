"""The sample is an export of Label Studio 1.23, after a drafted span was moved and one added."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from densecue import Event, InputError
from densecue.config.file_format import FileFormat
from densecue.formats.annotations import annotations_to_json, read_annotation_sets, read_annotations
from densecue.formats.label_studio import CONFIGURATION, Draft, tasks
from densecue.schema import Annotation

SAMPLE = Path(__file__).with_name("label_studio_export.json")
EVENTS = (Event(0.013, 5.537, 'Un café <b>&</b> "切る"', 0.9), Event(2, 2.01, "$video", 0.7))
DRAFTS = [
    Draft("a/intro", Path("/data/my videos/a/intro.mp4"), 13.05, EVENTS),
    Draft("007", Path("/data/my videos/007.mp4"), 9.0, (Event(1, 9, "Unsure.", 0.1),)),
    Draft("empty", Path("/data/my videos/#1&2.mp4"), 4.0, ()),
]


@pytest.fixture
def written():
    return tasks(DRAFTS, Path("/data/my videos"), "some/model")


@pytest.fixture
def read(tmp_path):
    def run(content, **file_format):
        (tmp_path / "export.json").write_text(json.dumps(content))
        return read_annotation_sets(tmp_path / "export.json", None, FileFormat(**file_format))

    return run


def submitted(task, **fields):
    return task | {"annotations": [{"result": task["predictions"][0]["result"], **fields}]}


def test_a_real_export_has_its_corrections():
    video = read_annotations(SAMPLE)["nasa_13013"]
    assert [(e.start, e.end) for e in video.events] == [
        (0, 4.5),
        (2, 4.25),
        (5.5, 8.5),
        (8.5, 13.056),
    ]
    assert (video.duration, video.events[1].sentence) == (13.056, "A new event.")


def test_the_least_confident_come_first_and_name_their_files_and_the_configurations_tags(written):
    files = [
        task["data"]["video"].removeprefix("/data/local-files/?d=my%20videos/") for task in written
    ]
    assert files == ["%231%262.mp4", "007.mp4", "a/intro.mp4"]
    tags = {(tag.get("name"), tag.tag.lower()) for tag in ElementTree.fromstring(CONFIGURATION)}
    (drafted,) = written[-1]["predictions"]
    assert {(r["from_name"], r["type"]) for r in drafted["result"]} == tags - {("video", "video")}
    assert drafted["model_version"] == "model-labelled by some/model"


def test_what_nobody_changed_comes_back_exactly(written, read):
    expected = {draft.id: Annotation(draft.duration, draft.events) for draft in DRAFTS}
    assert read([*map(submitted, written)]) == [expected]


def test_a_draft_that_nobody_submitted_is_no_annotation(written, read):
    empty, unsure, sure = written
    assert list(read([empty, submitted(unsure, was_cancelled=True), submitted(sure)])[0]) == [
        "a/intro"
    ]
    with pytest.raises(InputError, match="tasks, but no annotation"):
        read(written)


def test_of_two_annotations_the_later_comes_first(written, read):
    task = submitted(written[1], updated_at="2026-01-01")
    task["annotations"].append({"result": [], "updated_at": "2026-01-02"})
    assert [len(videos["007"].events) for videos in read([task])] == [0, 1]


def test_a_project_of_the_users_own_is_read_by_its_labels(read):
    def task(value):
        data = {"video": "/data/local-files/?d=a%20b/c.mp4"}
        return [{"data": data, "annotations": [{"result": [{"id": "x", "value": value}]}]}]

    in_frames = task({"ranges": [{"start": 25, "end": 48}], "timelinelabels": ["Chop"]})
    expected = [{"a b/c.mp4": Annotation(None, (Event(1, 2, "Chop"),))}]
    assert read(in_frames, frame_rate=24) == expected
    assert read(task({"start": 1, "end": 2, "labels": ["Chop"]})) == expected
    with pytest.raises(InputError, match="its regions are in frames"):
        read(in_frames)


def test_faults_are_named(written, read):
    task = submitted(written[1]) | {"id": 7}
    task["annotations"][0]["result"].pop()
    for content, cause in [
        ([task], "task 7: the region from 1 to 9 s has no caption"),
        ([task | {"annotations": [{"result": 3}]}, None], "2 problems.* it is not in the layout"),
        ([{"video": "a.mp4", "annotation_id": 1, "lead_time": 2}], "JSON-MIN. Export"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(content)


@pytest.mark.parametrize("name", ["soup.mp4", "0a1b2c3d-soup.mp4"])
def test_an_uploaded_video_has_its_own_name(read, name):
    case = Path(__file__).parents[1] / "cases" / "label_studio.json"
    (videos,) = read(json.loads(case.read_text().replace("soup.mp4", name)))
    assert annotations_to_json(videos) == json.loads(case.with_suffix(".expected.json").read_text())
