"""Sample a video's frames by the clock, as a player would show them."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

import av
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream
from PIL.Image import Image

from densecue.data.video_files import BadFileError
from densecue.video.clock import (
    TimedFrame,
    continuous_packets,
    length_of,
    may_restart,
    seconds_from_start,
    without_strays,
)
from densecue.video.container import Source, open_video, require_within_limit
from densecue.video.picture import Display

# Twice an 8K frame.
_MAX_PIXELS = 2**26
_DAMAGED_SHARE = 0.02


class FrameSampler:
    """For each 1/fps seconds, the frame on screen at its middle. Holds a few frames at a time.

    Iterating gives each such frame once, with the number of samples that it stands for.
    """

    def __init__(self, source: Source, fps: float) -> None:
        self._source, self._fps = source, fps
        self.duration = 0.0
        """Of what was decoded, so known only at the end. Headers are often wrong or absent."""

    def __iter__(self) -> Iterator[tuple[Image, int]]:
        with open_video(self._source) as container:
            stream = _picture_stream(container)
            display = Display(stream)
            shown, taken = None, 0
            for time, frame in self._timed_frames(container, stream):
                due = self._samples_before(time)
                if shown is not None and due > taken:
                    yield display.image(shown), due - taken
                    taken = due
                shown = frame
            if shown is None or self.duration <= 0:
                raise BadFileError("has no frame that can be decoded")
            # Even half a second has a frame.
            due = max(1, self._samples_before(self.duration))
            if due > taken:
                yield display.image(shown), due - taken

    def _timed_frames(self, container: InputContainer, stream: VideoStream) -> Iterator[TimedFrame]:
        # Where the clock may restart, the header's duration is only last time less first.
        declared = 0 if may_restart(container) else (container.duration or 0) / av.time_base
        require_within_limit(declared)
        usual_length = float(1 / (stream.guessed_rate or 25))
        ends: dict[Stream, float] = {}
        decoded = _decode(container, stream, usual_length, ends)
        for time, frame in without_strays(decoded, usual_length, declared or math.inf):
            self._lasts_until(time + (length_of(frame) or usual_length))
            yield time, frame
        # A still picture stays on screen for as long as its sound lasts.
        self._lasts_until(max((end for s, end in ends.items() if s.type == "audio"), default=0))
        furthest = max([self.duration, *ends.values()])
        # Matroska counts its duration from 0, and the others from their first frame.
        if furthest + max(0, container.start_time or 0) / av.time_base < 0.9 * declared - 1:
            raise BadFileError(f"is cut short: it ends at {furthest:.1f} of {declared:.1f} s")

    def _samples_before(self, seconds: float) -> int:
        return math.ceil(seconds * self._fps - 0.5)

    def _lasts_until(self, seconds: float) -> None:
        require_within_limit(seconds)
        self.duration = max(self.duration, seconds)


def frames_at(
    source: Source, fps: float, samples: Sequence[int], longest_side: int
) -> Iterator[Image]:
    """The frames of some samples, given in rising order, each shrunk to fit. Past the end, none."""
    wanted, passed = deque(samples), 0
    for image, count in FrameSampler(source, fps):
        passed += count
        while wanted and wanted[0] < passed:
            wanted.popleft()
            image.thumbnail((longest_side, longest_side))
            yield image
        if not wanted:
            return


def _picture_stream(container: InputContainer) -> VideoStream:
    moving = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    streams = [stream for stream in moving if stream.codec_context is not None]
    if not streams:
        raise BadFileError("uses a codec that FFmpeg lacks" if moving else "has no picture")
    return max(streams, key=lambda s: (s.disposition & Disposition.default, s.width * s.height))


def _decode(
    container: InputContainer, stream: VideoStream, usual_length: float, ends: dict[Stream, float]
) -> Iterator[TimedFrame]:
    """`ends` receives where each stream ends."""
    stream.codec_context.options = {"max_pixels": str(_MAX_PIXELS)}
    stream.thread_type = "AUTO"
    following, packets, damaged = 0.0, 0, 0
    for packet in continuous_packets(container):
        if (start := seconds_from_start(container, packet)) is not None:
            earlier = ends.get(packet.stream, 0)
            # Sound comes in order, so a packet far ahead of the next had a wrong time.
            was_stray = packet.stream.type == "audio" and earlier > start + 1
            ends[packet.stream] = max(0 if was_stray else earlier, start + length_of(packet))
        if packet.stream is not stream:
            continue
        packets += 1
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            damaged += 1
            continue
        for frame in frames:
            time = seconds_from_start(container, frame)
            time = following if time is None else time
            following = time + (length_of(frame) or usual_length)
            yield time, frame
    if damaged > _DAMAGED_SHARE * packets:
        raise BadFileError(f"is damaged: {damaged} of {packets} frames cannot be decoded")
