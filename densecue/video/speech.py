"""The text and the sound that a video file holds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle

from densecue.formats.subtitle_names import language_code
from densecue.formats.subtitles import track_events
from densecue.schema import Event
from densecue.video.clock import continuous_packets, length_of, seconds_from_start
from densecue.video.container import Source, open_video, require_within_limit

SAMPLE_RATE = 16_000
_TEXT_CODECS = ("mov_text", "srt", "subrip", "webvtt", "ass", "ssa", "text")
_SIDE_TRACK = Disposition.forced | Disposition.comment | Disposition.visual_impaired
_SIDE_TITLES = ("forced", "signs", "commentary")
_OPPOSITE_PHASE = -0.5

Track = TypeVar("Track", bound=Stream)


def embedded_subtitles(
    source: Source, language: str | None = None
) -> list[tuple[str | None, tuple[Event, ...]]]:
    """The language and lines of each text track, the likeliest to hold the speech first.

    Subtitles made of pictures are passed over, and so are forced ones and commentaries.
    """
    with open_video(source) as container:
        tracks = _text_tracks(container)
        ranked = _ranked(list(tracks), language_code(language or ""))
        return [(_language(stream), tracks[stream]) for stream in ranked]


def _text_tracks(container: InputContainer) -> dict[SubtitleStream, tuple[Event, ...]]:
    """The lines of each stream that has any."""
    streams = [
        stream
        for stream in container.streams.subtitles
        if stream.codec_context is not None and stream.codec_context.name in _TEXT_CODECS
        if not _is_side_track(stream)
    ]
    cues: dict[int, list[tuple[float, float, str]]] = defaultdict(list)
    for packet in container.demux(streams) if streams else ():
        start = seconds_from_start(container, packet)
        if start is None or not packet.size:
            continue
        texts = (p.ass for p in packet.decode() if isinstance(p, AssSubtitle))
        end = start + length_of(packet)
        cues[packet.stream.index] += [(start, end, t.decode(errors="replace")) for t in texts]
    return {stream: events for stream in streams if (events := track_events(cues[stream.index]))}


def _language(stream: Stream) -> str | None:
    return language_code(stream.language or "")


def _is_side_track(stream: Stream) -> bool:
    title = stream.metadata.get("title", "").lower()
    return bool(stream.disposition & _SIDE_TRACK) or any(word in title for word in _SIDE_TITLES)


def _ranked(streams: Sequence[Track], language: str | None) -> list[Track]:
    return sorted(
        streams,
        key=lambda stream: (
            not _is_side_track(stream),
            language is not None and _language(stream) == language,
            bool(stream.disposition & Disposition.default),
        ),
        reverse=True,
    )


def sound(
    source: Source, piece_seconds: int, language: str | None = None
) -> Iterator[tuple[float, np.ndarray]]:
    """Pieces of mono sound at 16 kHz, each with its start. None for a video without sound."""
    with open_video(source) as container:
        streams = [stream for stream in container.streams.audio if stream.codec_context is not None]
        if not streams:
            return
        stream = _ranked(streams, language_code(language or ""))[0]
        resampler, form = av.AudioResampler(), None
        parts: list[np.ndarray] = []
        start, samples = 0.0, 0
        for packet in continuous_packets(container):
            try:
                frames = stream.decode(packet) if packet.stream is stream else []
            except av.InvalidDataError:
                continue
            for frame in frames:
                # A broadcast may change from stereo to surround, and a resampler takes one form.
                if form != (form := (frame.format.name, frame.layout.name, frame.rate)):
                    resampler = av.AudioResampler("fltp", "stereo", SAMPLE_RATE)
                reached = start + samples / SAMPLE_RATE
                time = seconds_from_start(container, frame)
                time = reached if time is None else time
                require_within_limit(time)
                if parts and (samples >= piece_seconds * SAMPLE_RATE or abs(time - reached) > 1):
                    yield start, _mono(parts)
                    parts, samples = [], 0
                if not parts:
                    start = time
                for resampled in resampler.resample(frame):
                    parts.append(resampled.to_ndarray())
                    samples += resampled.samples
        if parts:
            yield start, _mono(parts)


def _mono(stereo_parts: list[np.ndarray]) -> np.ndarray:
    """A miswired microphone puts one channel in opposite phase, so that their sum is silence."""
    left, right = np.concatenate(stereo_parts, axis=1)
    for first in range(0, len(left), SAMPLE_RATE):
        a, b = left[first : first + SAMPLE_RATE], right[first : first + SAMPLE_RATE]
        if a @ b < _OPPOSITE_PHASE * np.linalg.norm(a) * np.linalg.norm(b):
            b *= -1
    # FFmpeg's own weight, which gives a mono track back at its level.
    return np.asarray((left + right) * 0.5**0.5)
