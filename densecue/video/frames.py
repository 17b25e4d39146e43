"""Sample a video's frames by the clock, as a player would show them."""

import math
from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream
from PIL.Image import Image

from densecue.data.video_files import BadFileError
from densecue.video.container import (
    Source,
    open_video,
    require_within_limit,
    seconds_from_start,
)

# Twice an 8K frame.
_MAX_PIXELS = 2**26
_DAMAGED_SHARE = 0.02


class FrameSampler:
    """For each 1/fps seconds, the frame on screen at its middle. Holds one frame at a time.

    Iterating gives each such frame once, with the number of samples that it stands for.
    """

    def __init__(self, source: Source, fps: float) -> None:
        self._source, self._fps = source, fps
        self.duration = 0.0
        """Of what was decoded, so known only at the end. Headers are often wrong or absent."""

    def __iter__(self) -> Iterator[tuple[Image, int]]:
        with open_video(self._source) as container:
            stream = _picture_stream(container)
            aspect = stream.sample_aspect_ratio or Fraction(1)
            shown, taken = None, 0
            for time, frame in self._decode(container, stream):
                due = self._samples_before(time)
                if shown is not None and due > taken:
                    yield _upright(shown, aspect), due - taken
                    taken = due
                shown = frame
            if shown is None or self.duration <= 0:
                raise BadFileError("has no frame that can be decoded")
            # Even half a second has a frame.
            due = max(1, self._samples_before(self.duration))
            if due > taken:
                yield _upright(shown, aspect), due - taken

    def _decode(
        self, container: InputContainer, stream: VideoStream
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        declared = (container.duration or 0) / av.time_base
        require_within_limit(declared)
        stream.codec_context.options = {"max_pixels": str(_MAX_PIXELS)}
        stream.thread_type = "AUTO"
        usual_length = float(1 / (stream.guessed_rate or 25))
        following, furthest, packets, damaged = 0.0, 0.0, 0, 0
        for packet in container.demux():
            if (start := seconds_from_start(container, packet)) is not None:
                end = start + float((packet.duration or 0) * (packet.time_base or 0))
                furthest = max(furthest, end)
                if packet.stream.type == "audio":
                    # A still picture stays on screen for as long as its sound lasts.
                    self._lasts_until(end)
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
                length = float((frame.duration or 0) * (frame.time_base or 0))
                following = time + (length or usual_length)
                self._lasts_until(following)
                yield time, frame
        if damaged > _DAMAGED_SHARE * packets:
            raise BadFileError(f"is damaged: {damaged} of {packets} frames cannot be decoded")
        furthest = max(furthest, self.duration)
        # Matroska counts its duration from 0, and the others from their first frame.
        if furthest + max(0, container.start_time or 0) / av.time_base < 0.9 * declared - 1:
            raise BadFileError(f"is cut short: it ends at {furthest:.1f} of {declared:.1f} s")

    def _samples_before(self, seconds: float) -> int:
        return math.ceil(seconds * self._fps - 0.5)

    def _lasts_until(self, seconds: float) -> None:
        require_within_limit(seconds)
        self.duration = max(self.duration, seconds)


def _picture_stream(container: InputContainer) -> VideoStream:
    moving = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    streams = [stream for stream in moving if stream.codec_context is not None]
    if not streams:
        raise BadFileError("uses a codec that FFmpeg lacks" if moving else "has no picture")
    return max(streams, key=lambda s: (s.disposition & Disposition.default, s.width * s.height))


def _upright(frame: av.VideoFrame, pixel_aspect: Fraction) -> Image:
    stretch = min(4.0, max(0.25, float(pixel_aspect)))
    image: Image = frame.to_image(width=max(1, round(frame.width * stretch)), height=frame.height)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
