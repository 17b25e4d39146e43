"""The text and the sound that a video file holds."""

import re
from collections.abc import Iterator

import av
import numpy as np
from av.stream import Disposition
from av.subtitles.subtitle import AssSubtitle

from densecue.schema import Event
from densecue.video.container import Source, open_video, require_within_limit, seconds_from_start

SAMPLE_RATE = 16_000
_TEXT_CODECS = ("mov_text", "srt", "subrip", "webvtt", "ass", "ssa", "text")


def embedded_subtitles(source: Source) -> tuple[Event, ...]:
    """The default stream of text, or else the first. Subtitles made of pictures are passed over."""
    with open_video(source) as container:
        streams = [
            stream
            for stream in container.streams.subtitles
            if stream.codec_context is not None and stream.codec_context.name in _TEXT_CODECS
        ]
        if not streams:
            return ()
        stream = max(streams, key=lambda stream: stream.disposition & Disposition.default)
        lines = []
        for packet in container.demux(stream):
            start = seconds_from_start(container, packet)
            if start is None or not packet.size:
                continue
            parts = (p.dialogue for p in stream.decode(packet) if isinstance(p, AssSubtitle))
            text = re.sub(r"\s+", " ", b" ".join(parts).decode(errors="replace")).strip()
            length = float((packet.duration or 0) * (packet.time_base or 0))
            if text:
                lines.append(Event(start, start + length, text))
        return tuple(lines)


def sound(source: Source, piece_seconds: int) -> Iterator[tuple[float, np.ndarray]]:
    """Pieces of mono sound at 16 kHz, each with its start. None for a video without sound."""
    with open_video(source) as container:
        streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
        if not streams:
            return
        stream = max(streams, key=lambda stream: stream.disposition & Disposition.default)
        resampler, form = av.AudioResampler(), None
        parts: list[np.ndarray] = []
        start, samples = 0.0, 0
        for packet in container.demux(stream):
            try:
                frames = stream.decode(packet)
            except av.InvalidDataError:
                continue
            for frame in frames:
                # A broadcast may change from stereo to surround, and a resampler takes one form.
                if form != (form := (frame.format.name, frame.layout.name, frame.rate)):
                    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
                reached = start + samples / SAMPLE_RATE
                time = seconds_from_start(container, frame)
                time = reached if time is None else time
                require_within_limit(time)
                if parts and (samples >= piece_seconds * SAMPLE_RATE or abs(time - reached) > 1):
                    yield start, np.concatenate(parts)
                    parts, samples = [], 0
                if not parts:
                    start = time
                for resampled in resampler.resample(frame):
                    parts.append(resampled.to_ndarray()[0])
                    samples += resampled.samples
        if parts:
            yield start, np.concatenate(parts)
