"""Read captions from outside the data set, for a caption store."""

from pathlib import Path

from densecue.errors import InputError
from densecue.formats.annotations import read_annotation_sets
from densecue.formats.charades import is_charades
from densecue.formats.delimited import delimited_table
from densecue.formats.header import is_header
from densecue.formats.layouts import is_json_lines
from densecue.formats.problems import shown
from densecue.formats.records import is_records, records_table
from densecue.formats.text import limited_json, read_text
from densecue.schema import valid_text


def read_captions(path: Path) -> list[tuple[str, str]]:
    """Pairs of a video id, empty where the file has none, and a caption.

    Takes `.txt` with a caption a line, `.tsv` with the caption first (CC3M), `.json` with a list
    of captions or COCO's layout, and any annotation file.
    """
    captions = _bare_captions(path)
    if captions is None:
        videos = (video for videos in read_annotation_sets(path) for video in videos.items())
        pairs = [(id_, event.sentence) for id_, video in videos for event in video.events]
    else:
        pairs = [("", caption) for caption in captions]
    pairs = [(owner, " ".join(valid_text(text).split())) for owner, text in pairs if text.strip()]
    if not pairs:
        raise InputError(f"{path} holds no caption")
    return pairs


def _bare_captions(path: Path) -> list[str] | None:
    """None for annotations, whose ids are needed to keep held-out videos out of the store."""
    suffix = path.suffix.lower()
    if suffix not in (".json", ".txt", ".tsv"):
        return None
    text = read_text(path)
    if suffix == ".json":
        return None if is_json_lines(text) else _from_json(text, path)
    lines = text.split("\n")
    is_table = is_header(delimited_table(text, path).header)
    if is_table or any(map(is_charades, lines[:5])):
        return None
    return [line.split("\t")[0] if suffix == ".tsv" else line for line in lines]


def _from_json(text: str, path: Path) -> list[str] | None:
    content = limited_json(text, str(path))
    if is_records(content) and is_header(records_table(content).header):
        return None
    if isinstance(content, dict) and isinstance(content.get("annotations"), list):
        content = [e.get("caption") if isinstance(e, dict) else e for e in content["annotations"]]
    if not isinstance(content, list):
        return None
    for number, caption in enumerate(content, 1):
        if not isinstance(caption, str):
            raise InputError(f"{path}: caption {number} is {shown(caption)}, not a string")
    return content
