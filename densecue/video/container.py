"""Open a video so that FFmpeg reads that one file and nothing else."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from densecue.data.video_files import BadFileError
from densecue.formats.limits import MAX_VIDEO_SECONDS

Source = Path | bytes
"""A video file, or its content."""

# FFmpeg goes by content, not by suffix, and its playlists (HLS, DASH, concat) name further files
# and URLs. So only self-contained formats are allowed, and no protocol with which to open more.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mxf,mpeg,mpegts,gif",
    "protocol_whitelist": "none",
}


@contextmanager
def open_video(source: Source) -> Iterator[InputContainer]:
    """Whatever FFmpeg raises within the block becomes an error that names the video."""
    name = name_of(source)
    try:
        with ExitStack() as stack:
            yield stack.enter_context(_container(stack.enter_context(_stream(source))))
    except BadFileError as error:
        raise BadFileError(f"{name} {error}") from None
    except (av.FFmpegError, OSError) as error:
        raise BadFileError(f"{name} cannot be read: {error.strerror or error}") from None


def _stream(source: Source) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not source.is_file():
        raise BadFileError("is not a file" if source.exists() else "does not exist")
    # Opened here, since FFmpeg would take a name such as `http:clip.mp4` for an address.
    return source.open("rb")


def _container(stream: BinaryIO) -> InputContainer:
    if not stream.read(1):
        raise BadFileError("is empty")
    stream.seek(0)
    try:
        return av.open(stream, "r", container_options=_SELF_CONTAINED, metadata_errors="replace")
    except (av.FFmpegError, OSError, ValueError):
        raise BadFileError(
            "is damaged, or is not a video in a format that densecue reads (playlists are refused)"
        ) from None


def name_of(source: Source) -> str:
    return "the video" if isinstance(source, bytes) else str(source)


def require_within_limit(seconds: float) -> None:
    if seconds > MAX_VIDEO_SECONDS:
        raise BadFileError(f"is longer than the limit of {MAX_VIDEO_SECONDS / 3600:g} hours")
