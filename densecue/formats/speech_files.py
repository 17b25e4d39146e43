"""Read what is said in videos: transcripts, subtitles, Whisper's files and tables."""

import os
from pathlib import Path

from densecue.config.file_format import AS_FOUND, FileFormat
from densecue.errors import InputError
from densecue.files import read_bytes
from densecue.formats.detection import open_events
from densecue.formats.layouts import is_transcript, transcripts
from densecue.formats.limits import MAX_FILE_BYTES
from densecue.formats.subtitle_names import untagged
from densecue.formats.subtitles import (
    SUBTITLE_SUFFIXES,
    has_subtitles,
    parse_subtitles,
    read_subtitle_folder,
)
from densecue.formats.units import named_unit
from densecue.formats.whisper_files import of_one_video
from densecue.schema import Event

Speech = dict[str, tuple[Event, ...]]

_PICKLE_SUFFIXES = (".pkl", ".pickle")
_OTHER_SUFFIXES = (".json", ".tsv", ".csv", *_PICKLE_SUFFIXES)
TRANSCRIPT_SUFFIXES = (*SUBTITLE_SUFFIXES, *_OTHER_SUFFIXES)
"""Of the files that are read in a folder of speech."""


def read_speech(path: Path, file_format: FileFormat = AS_FOUND) -> Speech:
    """Read `{id: {start, end, text}}` from JSON or a pickle, or any other file of timed lines.

    A folder holds a file for each video. Whisper writes every format at once: subtitles come first.
    """
    if not os.path.isdir(path):
        return _from_file(path, file_format)
    speech = read_subtitle_folder(path, file_format.encoding, True) if has_subtitles(path) else {}
    is_subtitled = bool(speech)
    for suffix in _OTHER_SUFFIXES:
        for file in sorted(path.glob("[!.]*")):
            if file.suffix.lower() == suffix and file.stem not in speech and file.is_file():
                try:
                    speech |= _from_file(file, file_format, one_video=True)
                except InputError:
                    if not is_subtitled:  # Subtitles often lie among files of other kinds.
                        raise
    if not speech:
        kinds = ", ".join(TRANSCRIPT_SUFFIXES)
        raise InputError(f"{path} holds no file of one video's speech; those read are {kinds}")
    return speech


def _from_file(path: Path, file_format: FileFormat, one_video: bool = False) -> Speech:
    """With `one_video`, any other file gives nothing: it may well be the annotations."""
    content = read_bytes(path, MAX_FILE_BYTES)
    if content.startswith(b"\x80") or path.suffix.lower() in _PICKLE_SUFFIXES:
        from densecue.formats.plain_pickle import load_transcripts

        data = load_transcripts(content, path)
        is_wanted = is_transcript(data) or not one_video
        return transcripts(data, path, named_unit(file_format)) if is_wanted else {}
    file = open_events(path, file_format, content)
    if one_video and not (file.is_whisper or file.lacks_only_video or is_transcript(file.json)):
        return {}
    if file.is_subtitles:
        return dict.fromkeys((path.stem, untagged(path.stem)), parse_subtitles(file.text, path))
    if file.is_whisper and (not file.tables if file.json else "\n" not in file.text.strip()):
        return {path.stem: ()}
    if file.json is not None and not file.tables:
        return transcripts(file.json, path, named_unit(file_format))
    if file.lacks_only_video:
        file = open_events(path, of_one_video(file_format), content)
    return {video_id: video.events for video_id, video in file.read().sets[0].items()}
