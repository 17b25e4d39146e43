"""Sample a video's frames by the clock, as a player would show them."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any

import av
import numpy as np
import torch
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.stream import Disposition, Stream
from av.video.stream import VideoStream
from PIL.Image import Image, Transpose, fromarray

from densecue.data.video_files import BadFileError
from densecue.video.container import (
    Source,
    TimedFrame,
    continuous_packets,
    length_of,
    may_restart,
    open_video,
    require_within_limit,
    seconds_from_start,
    without_strays,
)
from densecue.video.skipping import Schedule, Skipper

Side = Callable[[Sequence[int]], int]
"""`min` or `max`: which side of a frame is held to a limit."""

# Twice an 8K frame.
_MAX_PIXELS = 2**26
_DAMAGED_SHARE = 0.02
_NO_FRAME = "has no frame that can be decoded"

# By their numbers in ITU-T H.273.
_PQ, _HLG = 16, 18
_UNSPECIFIED = 2
_BT709, _DISPLAY_P3 = 1, 12
_RARE_MATRICES = {
    8: "YCgCo",
    10: "BT.2020 constant luminance",
    11: "SMPTE 2085",
    12: "chroma-derived",
    13: "chroma-derived constant luminance",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}

# From linear light in other primaries to that in BT.709's.
_FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_FROM_PRIMARIES = {
    _BT709: [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    _DISPLAY_P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}
_BT2020_LUMINANCE = [0.2627, 0.6780, 0.0593]
# The light of white paper in HDR (ITU-R BT.2408), and the peak of HLG's reference display.
_WHITE_NITS = 203
_HLG_PEAK_NITS = 1000
# Light up to this share of white is kept as it is, and all above it is compressed into the rest.
_KNEE = 0.75
_SDR_GAMMA = 2.4
_DOLBY_VISION_ONLY = ("dvh1", "dvhe", "dav1")


class FrameSampler:
    """For each 1/fps seconds, the frame on screen at its middle. Holds a few frames at a time.

    Iterating gives each such frame once, with the number of samples that it stands for. Larger
    frames are shrunk to `short_side`.
    """

    def __init__(self, source: Source, fps: float, short_side: int | None = None) -> None:
        self._source, self._fps, self._short_side = source, fps, short_side
        self.duration = 0.0
        """Of what was decoded, so known only at the end. Headers are often wrong or absent."""

    def __iter__(self) -> Iterator[tuple[Image, int]]:
        with open_video(self._source) as container:
            stream = _picture_stream(container)
            display = _Display(stream, min, self._short_side)
            shown, taken = None, 0
            for time, frame in self._timed_frames(container, stream):
                due = self._samples_before(time)
                if shown is not None and due > taken:
                    yield display.image(shown), due - taken
                    taken = due
                shown = frame
            if shown is None or self.duration <= 0:
                raise BadFileError(_NO_FRAME)
            # Even half a second has a frame.
            due = max(1, self._samples_before(self.duration))
            if due > taken:
                yield display.image(shown), due - taken

    def _timed_frames(self, container: InputContainer, stream: VideoStream) -> Iterator[TimedFrame]:
        require_within_limit(declared := _declared_duration(container))
        ends: dict[Stream, float] = {}
        for time, frame in _timeline(container, stream, self._samples_before, ends):
            self._lasts_until(time + (length_of(frame) or _usual_length(stream)))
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


def frames_at(source: Source, times: Sequence[float], long_side: int) -> Iterator[Image]:
    """The frame on screen at each of some rising times, shrunk to fit. Past the end, the last."""
    with open_video(source) as container:
        stream, samples_before = _picture_stream(container), partial(bisect_left, times)
        display = _Display(stream, max, long_side)
        shown, taken = None, 0
        for time, frame in _timeline(container, stream, samples_before, {}):
            if shown is not None and (due := samples_before(time)) > taken:
                yield from repeat(display.image(shown), due - taken)
                taken = due
            if taken == len(times):
                return
            shown = frame
        if shown is None:
            raise BadFileError(_NO_FRAME)
        yield from repeat(display.image(shown), len(times) - taken)


def _declared_duration(container: InputContainer) -> float:
    # Where the clock may restart, the header's duration is only last time less first.
    return 0 if may_restart(container) else (container.duration or 0) / av.time_base


def _usual_length(stream: VideoStream) -> float:
    return float(1 / (stream.guessed_rate or 25))


def _timeline(
    container: InputContainer, stream: VideoStream, schedule: Schedule, ends: dict[Stream, float]
) -> Iterator[TimedFrame]:
    """The frames that the samples need, and some others. `ends` receives where each stream ends."""
    decoded = _decode(container, stream, schedule, ends)
    return without_strays(decoded, _usual_length(stream), _declared_duration(container) or math.inf)


def _picture_stream(container: InputContainer) -> VideoStream:
    moving = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    streams = [stream for stream in moving if stream.codec_context is not None]
    if not streams:
        raise BadFileError("uses a codec that FFmpeg lacks" if moving else "has no picture")
    return max(streams, key=lambda s: (s.disposition & Disposition.default, s.width * s.height))


def _decode(
    container: InputContainer, stream: VideoStream, schedule: Schedule, ends: dict[Stream, float]
) -> Iterator[TimedFrame]:
    stream.codec_context.options = {"max_pixels": str(_MAX_PIXELS)}
    stream.thread_type = "AUTO"
    following, packets, damaged = 0.0, 0, 0

    def own_packets() -> Iterator[av.Packet[Any]]:
        nonlocal packets
        for packet in continuous_packets(container):
            if (start := seconds_from_start(container, packet)) is not None:
                earlier = ends.get(packet.stream, 0)
                # Sound comes in order, so a packet far ahead of the next had a wrong time.
                was_stray = packet.stream.type == "audio" and earlier > start + 1
                ends[packet.stream] = max(0 if was_stray else earlier, start + length_of(packet))
            if packet.stream is stream:
                packets += 1
                yield packet

    for packet in Skipper(container, stream, schedule).needed(own_packets()):
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            damaged += 1
            continue
        for frame in frames:
            time = seconds_from_start(container, frame)
            time = following if time is None else time
            following = time + (length_of(frame) or _usual_length(stream))
            yield time, frame
    if damaged > _DAMAGED_SHARE * packets:
        raise BadFileError(f"is damaged: {damaged} of {packets} frames cannot be decoded")


class _Display:
    """Makes a stream's pixels square and SDR, and shrinks, mirrors and turns its frames."""

    def __init__(self, stream: VideoStream, side: Side, limit: int | None) -> None:
        codec = stream.codec_context
        if codec.color_trc == _UNSPECIFIED and codec.codec_tag in _DOLBY_VISION_ONLY:
            raise BadFileError("is HDR in Dolby Vision's own colours. Convert it to HDR10 or SDR.")
        self._stretch = min(4.0, max(0.25, float(stream.sample_aspect_ratio or 1)))
        self._side, self._limit, self._is_mirrored = side, limit, dict[int, bool]()

    def image(self, frame: av.VideoFrame) -> Image:
        pixels = _in_rgb(frame, max(1, round(frame.width * self._stretch)))
        image = fromarray(_shrunk(pixels, self._side, self._limit))
        # Asked once: a frame whose side data was read waits for the garbage collector.
        if frame.rotation not in self._is_mirrored:
            self._is_mirrored[frame.rotation] = _is_mirrored(frame)
        if self._is_mirrored[frame.rotation]:
            # FFmpeg's angle follows the matrix's first row, so the mirror is in the second.
            image = image.transpose(Transpose.FLIP_TOP_BOTTOM)
        return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def _shrunk(pixels: np.ndarray, side: Side, limit: int | None) -> np.ndarray:
    """As torchvision shrinks a Pillow image with the bicubic filter, but several times faster."""
    if not limit or side(size := pixels.shape[:2]) <= limit:
        return pixels
    smaller = [max(1, each * limit // side(size)) for each in size]
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    planes = torch.nn.functional.interpolate(planes, smaller, mode="bicubic", antialias=True)
    return planes[0].permute(1, 2, 0).numpy()


def _in_rgb(frame: av.VideoFrame, width: int) -> np.ndarray:
    try:
        if frame.color_trc in (_PQ, _HLG):
            return _tone_mapped(frame, width)
        return frame.to_ndarray(width=width, height=frame.height, format="rgb24")
    except av.FFmpegError:
        if frame.colorspace not in _RARE_MATRICES:
            raise
        raise BadFileError(
            f"uses the colour matrix {_RARE_MATRICES[frame.colorspace]}, which densecue does not "
            "read. Convert it to BT.709."
        ) from None


def _tone_mapped(frame: av.VideoFrame, width: int) -> np.ndarray:
    """The frame in SDR and BT.709, which is all that encoders were trained on."""
    signal = frame.to_ndarray(width=width, height=frame.height, format="rgb48le")
    light = _linear_light(frame.color_trc)[signal.astype(np.uint16, copy=False)]
    if frame.color_trc == _HLG:
        # HLG holds the scene's light, to which a display gives a gamma of 1.2.
        light *= (light @ np.array(_BT2020_LUMINANCE, np.float32))[..., None] ** 0.2
    primaries = np.array(_FROM_PRIMARIES.get(frame.color_primaries, _FROM_BT2020), np.float32)
    light = np.maximum(light @ primaries.T, 0)
    # All three channels are scaled alike, which keeps the hue.
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess, room = peak - _KNEE, 1 - _KNEE
    light *= ((_KNEE + room * excess / (room + excess)) / peak)[..., None]
    return np.asarray(255 * light ** (1 / _SDR_GAMMA) + 0.5).astype(np.uint8)


@cache
def _linear_light(transfer: int) -> np.ndarray:
    """For each 16-bit signal, its light as a multiple of white, by the curves of ITU-R BT.2100."""
    signal = np.linspace(0, 1, 2**16)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = 10_000 * ratio ** (1 / 0.1593017578125) / _WHITE_NITS
    else:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        # The display's gamma raises this factor to the power of 1.2 too.
        gain = (_HLG_PEAK_NITS / _WHITE_NITS) ** (1 / 1.2)
        light = gain * np.where(signal <= 0.5, signal**2 / 3, upper)
    return np.asarray(light, np.float32)


def _is_mirrored(frame: av.VideoFrame) -> bool:
    matrix = frame.side_data.get(Type.DISPLAYMATRIX)
    if matrix is None:
        return False
    return bool(np.linalg.det(np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]) < 0)
