"""Read what is said in videos: transcripts, subtitles, Whisper's files and tables."""

import os
from pathlib import Path
from typing import Any

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import InputError
from densecue.formats.advice import name_columns
from densecue.formats.detection import EventFile, open_events
from densecue.formats.layouts import transcripts
from densecue.formats.plausibility import require_captions
from densecue.formats.subtitle_names import untagged
from densecue.formats.subtitles import SUBTITLE_SUFFIXES, parse_subtitles, read_subtitle_folder
from densecue.formats.text import read_file
from densecue.formats.units import named_unit
from densecue.formats.whisper_files import of_one_video
from densecue.schema import Event

Speech = dict[str, tuple[Event, ...]]

_WHISPER_SUFFIXES = (".json", ".tsv")
TRANSCRIPT_SUFFIXES = (*SUBTITLE_SUFFIXES, *_WHISPER_SUFFIXES)
"""Of the files that are read in a folder of speech."""

_PICKLE = b"\x80"


def read_speech(path: Path, file_format: FileFormat = AS_FOUND) -> Speech:
    """Read `{id: {start, end, text}}` from JSON or a pickle, or any other file of timed lines.

    A folder holds subtitles or Whisper's files, one for each video.
    """
    if os.path.isdir(path):
        return _from_folder(path, file_format)
    content = read_file(path)
    if content.startswith(_PICKLE) or path.suffix.lower() in (".pkl", ".pickle"):
        return transcripts(_unpickled(content, path), path, named_unit(file_format))
    file = open_events(path, file_format, content)
    if file.is_subtitles:
        return dict.fromkeys((path.stem, untagged(path.stem)), parse_subtitles(file.text, path))
    if file.is_json and not file.tables and not file.is_whisper:
        return transcripts(file.json, path, named_unit(file_format))
    if file.lacks_only_video:
        file = open_events(path, of_one_video(file_format), content)
    return _lines(file)


def _lines(file: EventFile) -> Speech:
    is_silent = not file.tables if file.is_json else "\n" not in file.text.strip()
    if file.is_whisper and is_silent:
        return {file.path.stem: ()}
    speech = {video_id: video.events for video_id, video in file.annotation_sets()[0].items()}
    lines = (line for lines in speech.values() for line in lines)
    require_captions(str(file.path), lines, name_columns("caption"))
    return speech


def _from_folder(folder: Path, file_format: FileFormat) -> Speech:
    """Whisper writes every format at once. Subtitles come first, and then its JSON."""
    files = sorted(f for f in folder.iterdir() if f.is_file() and not f.name.startswith("._"))
    has_subtitles = any(file.suffix.lower() in SUBTITLE_SUFFIXES for file in files)
    speech = (
        read_subtitle_folder(folder, file_format.encoding, with_tagged=True)
        if has_subtitles
        else {}
    )
    for path in files:
        if path.suffix.lower() in _WHISPER_SUFFIXES and path.stem not in speech:
            try:
                file = open_events(path, file_format)
            except InputError:
                if not has_subtitles:
                    raise
                continue  # Subtitles often lie among files of other kinds.
            speech |= _lines(file) if file.is_whisper else {}
    if not speech:
        raise InputError(
            f"{folder} holds no .srt or .vtt file, and none of Whisper's .json or .tsv"
        )
    return speech


def _unpickled(content: bytes, path: Path) -> Any:
    from densecue.formats.plain_pickle import load_plain_data

    data = load_plain_data(content, path)
    # A pickle can name one long list many times over, and so unpack to any size.
    entries = data.values() if isinstance(data, dict) else ()
    texts = (entry.get("text") for entry in entries if isinstance(entry, dict))
    if sum(len(lines) for lines in texts if isinstance(lines, list)) > len(content):
        raise InputError(f"{path} repeats its transcripts: it has more lines than bytes")
    return data
