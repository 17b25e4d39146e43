"""Read annotations and transcripts as published: nothing is clipped or dropped."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.formats.advice import NAME_UNIT
from densecue.formats.detection import AnnotationFile, open_events
from densecue.formats.layouts import OPEN_END, layout_annotations, require_subset
from densecue.formats.plausibility import require_inside
from densecue.formats.speech_files import TRANSCRIPT_SUFFIXES as TRANSCRIPT_SUFFIXES
from densecue.formats.speech_files import read_speech as read_speech
from densecue.formats.subtitles import has_subtitles, read_subtitle_folder
from densecue.formats.text import limited_json, read_text
from densecue.schema import Annotation

READER_VERSION = 3
"""Raise it when any file comes to be read otherwise, so that cached shards are written anew."""


def read_annotation_file(
    path: Path, subset: str | None = None, file_format: FileFormat = AS_FOUND
) -> AnnotationFile:
    """Read any annotation file, or a folder of subtitles or of yt-dlp's `.info.json` files.

    The content decides the format. `subset` picks YouCook2's subset, or a table's split or sheet.
    """
    if not os.path.isdir(path):
        file = open_events(path, file_format).read(subset)
        require_inside(str(path), file.sets[0], NAME_UNIT)
        return file
    require_subset(path, subset)
    if (downloads := sorted(path.glob("[!.]*.info.json"))) and not has_subtitles(path):
        entries = [limited_json(read_text(download), str(download)) for download in downloads]
        return AnnotationFile(layout_annotations(entries, path, None, file_format), [])
    videos = read_subtitle_folder(path, file_format.encoding)
    return AnnotationFile([{id_: Annotation(None, cues) for id_, cues in videos.items()}], [])


def read_annotation_sets(
    path: Path, subset: str | None = None, file_format: FileFormat = AS_FOUND
) -> list[dict[str, Annotation]]:
    """One mapping for each annotation set of a file.

    ViTT gives no duration, so its last events end at `OPEN_END`, which is infinity. Pass each
    annotation through `with_duration` once its video's duration is known, before storing it.
    """
    return read_annotation_file(path, subset, file_format).sets


def path_and_subset(name: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Take `FILE#SUBSET` apart, unless a file has that very name."""
    file, mark, subset = os.fspath(name).rpartition("#")
    if mark and not os.path.exists(name) and os.path.exists(file):
        return Path(file), subset or None
    return Path(name), None


def read_annotations(path: Path, subset: str | None = None) -> dict[str, Annotation]:
    """The first annotation set, which has every video."""
    return read_annotation_sets(path, subset)[0]


def with_duration(annotation: Annotation, duration: float) -> Annotation:
    """End an open event with its video. Any other annotation comes back as it is."""
    if all(event.end != OPEN_END for event in annotation.events):
        return annotation
    events = annotation.events
    ended = (replace(e, end=max(e.start, duration)) if e.end == OPEN_END else e for e in events)
    return Annotation(duration, tuple(ended))


def annotations_to_json(annotations: Mapping[str, Annotation]) -> dict[str, Any]:
    return {
        video_id: {
            "duration": annotation.duration,
            "timestamps": [
                [event.start, None if event.end == OPEN_END else event.end]
                for event in annotation.events
            ],
            "sentences": [event.sentence for event in annotation.events],
        }
        for video_id, annotation in annotations.items()
    }
