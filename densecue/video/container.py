"""Open a video so that FFmpeg reads nothing else, and put its frames on one timeline."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import av
from av.container import InputContainer
from av.format import Flags

from densecue.data.video_files import BadFileError
from densecue.formats.text import MAX_VIDEO_SECONDS

Source = Path | bytes
"""A video file, or its content."""

# FFmpeg goes by content, not by suffix, and its playlists (HLS, DASH, concat) name further files
# and URLs. So only self-contained formats are allowed, and no protocol with which to open more.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mxf,mpeg,mpegts,gif",
    "protocol_whitelist": "none",
}
# FFmpeg's own limit: a longer silence in a broadcast format is a break, and a shorter one a gap.
_LONGEST_GAP_SECONDS = 10
_JITTER_SECONDS = 0.1
# AVI times its frames in the order of decoding, which is off by a few.
_REORDERED_FRAMES = 8

TimedFrame = tuple[float, av.VideoFrame]


@contextmanager
def open_video(source: Source) -> Iterator[InputContainer]:
    """Whatever FFmpeg raises within the block becomes an error that names the video."""
    name = name_of(source)
    try:
        with _stream(source) as stream, _container(stream) as container:
            yield container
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


def seconds_from_start(container: InputContainer, item: Any) -> float | None:
    """The time of a packet or frame as a player shows it, where the first is at 0."""
    if item.pts is None or item.time_base is None:
        return None
    return float(item.pts * item.time_base) - (container.start_time or 0) / av.time_base


def length_of(item: Any) -> float:
    """The seconds that a packet or frame lasts, or 0 if it does not say."""
    return float((item.duration or 0) * (item.time_base or 0))


def may_restart(container: InputContainer) -> bool:
    """MPEG streams and Ogg may be cut and joined as bytes, so their clocks start anew anywhere."""
    return bool(container.format.flags & cast(int, Flags.ts_discont.value))


def continuous_packets(container: InputContainer) -> Iterator[av.Packet[Any]]:
    """The packets of all streams. After a break, their times go on from where they were."""
    splicer = _Splicer() if may_restart(container) else None
    for packet in container.demux():
        if splicer and packet.time_base and packet.stream.type in ("video", "audio"):
            splicer.shift(packet)
        yield packet


class _Splicer:
    """The streams meet a break one after another, and share its offset to stay in step."""

    def __init__(self) -> None:
        self._newest_offset = 0.0
        self._offsets: dict[int, float] = {}
        self._latest: dict[int, float] = {}
        self._reached: float | None = None

    def shift(self, packet: av.Packet[Any]) -> None:
        assert packet.time_base is not None
        index = packet.stream.index
        offset = self._offsets.get(index, self._newest_offset)
        if packet.dts is not None:
            stamp = float(packet.dts * packet.time_base)
            offset = self._offsets[index] = self._offset(index, stamp, offset)
            self._latest[index] = stamp + offset
            self._reached = max(self._reached or 0, stamp + offset + length_of(packet))
        if ticks := round(offset / packet.time_base):
            packet.dts = None if packet.dts is None else packet.dts + ticks
            packet.pts = None if packet.pts is None else packet.pts + ticks

    def _offset(self, index: int, stamp: float, own: float) -> float:
        if (reached := self._reached) is None:
            return own
        earliest = self._latest.get(index, reached - _LONGEST_GAP_SECONDS) - _JITTER_SECONDS
        fitting = [
            offset
            for offset in (own, self._newest_offset)
            if earliest <= stamp + offset <= reached + _LONGEST_GAP_SECONDS
        ]
        if not fitting:
            self._newest_offset = reached - stamp
        return min(fitting, key=lambda o: abs(stamp + o - reached), default=self._newest_offset)


def without_strays(
    frames: Iterable[TimedFrame], usual_length: float, declared_end: float
) -> Iterator[TimedFrame]:
    """Leave out a lone frame whose time is far from its neighbours'. More than that is refused."""
    slack = max(1.0, _REORDERED_FRAMES * usual_length)
    # The time of the last frame that was passed on. A pre-roll may begin a little before 0.
    passed: float = -_LONGEST_GAP_SECONDS
    held: TimedFrame | None = None
    for time, frame in frames:
        if held is not None:
            is_early, is_late = held[0] < passed - slack, time < held[0] - slack
            if is_early and time < passed - slack:
                raise BadFileError(
                    f"has a broken clock: it goes back from {passed:.1f} to {held[0]:.1f} s. "
                    "Encode it again."
                )
            # If the next frame is behind the one before too, it is that one which strays.
            if not is_early and not (is_late and time >= passed - slack):
                passed = held[0]
                yield held
        held = time, frame
    if held is not None:
        # The last frame has only the header to be judged by.
        is_late = passed <= declared_end < held[0] - _LONGEST_GAP_SECONDS and passed >= 0
        if not (held[0] < passed - slack or is_late):
            yield held
