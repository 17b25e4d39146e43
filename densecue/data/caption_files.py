"""Read captions from outside the data set, for a caption store."""

from pathlib import Path

from densecue.data.annotations import read_annotations
from densecue.data.cleaning import valid_text
from densecue.errors import InputError
from densecue.files import read_bytes, read_json

_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def read_captions(path: Path) -> list[tuple[str, str]]:
    """Pairs of a video id, empty where the file has none, and a caption.

    Takes `.txt` with a caption a line, `.tsv` with the caption first (CC3M), and `.json`: a list
    of captions, COCO's layout, or an annotation file.
    """
    suffix = path.suffix.lower()
    if suffix == ".json":
        pairs = _from_json(path)
    elif suffix in (".txt", ".tsv"):
        lines = _text(path).splitlines()
        pairs = [("", line.split("\t")[0] if suffix == ".tsv" else line) for line in lines]
    else:
        raise InputError(f"{path}: a caption file must be .txt, .tsv or .json")
    pairs = [(owner, " ".join(valid_text(text).split())) for owner, text in pairs if text.strip()]
    if not pairs:
        raise InputError(f"{path} holds no caption")
    return pairs


def _text(path: Path) -> str:
    content = read_bytes(path)
    try:
        return content.decode("utf-16" if content.startswith(_UTF16_MARKS) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not Unicode text (byte {error.start}); save it as UTF-8"
        ) from None


def _from_json(path: Path) -> list[tuple[str, str]]:
    content = read_json(path)
    if isinstance(content, dict) and isinstance(content.get("annotations"), list):
        content = [e.get("caption") if isinstance(e, dict) else e for e in content["annotations"]]
    if not isinstance(content, list):
        annotations = read_annotations(path)
        return [(id_, e.sentence) for id_, video in annotations.items() for e in video.events]
    for number, caption in enumerate(content, 1):
        if not isinstance(caption, str):
            raise InputError(f"{path}: caption {number} is {caption!r}, not a string")
    return [("", caption) for caption in content]
