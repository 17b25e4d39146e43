"""Leave out the packets that no sampled frame needs, before they reach the decoder.

Two kinds can go without changing a pixel: H.264's frames that no other refers to, and all frames
between the last sampled one and a key frame at which decoding starts afresh.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from densecue.video.container import seconds_from_start

Schedule = Callable[[float], int]
"""The number of samples before a time."""

# These store each frame's own time. AVI and MPEG streams do not.
_TIMED_FORMATS = ("mov", "matroska")
_CLOSED_AT_KEY_FRAMES = ("vp8", "vp9", "av1")
# The byte of the codec's set-up whose lowest two bits give the size of a NAL unit's length field.
_LENGTH_SIZE_AT = {"h264": 4, "hevc": 21}
_PROGRESSIVE_OR_UNKNOWN = (0, 1)
# NAL unit types, from ITU-T H.264 and H.265.
_IDR = {"h264": {5}, "hevc": {19, 20}}
_PARAMETER_SETS = {"h264": {7, 8}, "hevc": {32, 33, 34}}
_H264_SLICE, _H264_REFERENCE_BITS = 1, 0x60
_MOST_HELD = 1000
_FURTHEST_REORDER_SECONDS = 1
# The duration is that of the frames which decode, so the last few always do.
_LAST_FRAMES = 8


class Skipper:
    def __init__(self, container: InputContainer, stream: VideoStream, schedule: Schedule) -> None:
        self._container, self._schedule = container, schedule
        codec = stream.codec_context
        self._codec, setup = codec.codec.canonical_name, codec.extradata or b""
        place = _LENGTH_SIZE_AT.get(self._codec, len(setup))
        has_lengths = place < len(setup) and setup[0] == 1
        self._length_size = (setup[place] & 3) + 1 if has_lengths else 0
        self._can_skip = (
            container.format.name.startswith(_TIMED_FORMATS)
            and (has_lengths or self._codec in _CLOSED_AT_KEY_FRAMES)
            and codec.field_order in _PROGRESSIVE_OR_UNKNOWN
        )

    def needed(self, packets: Iterable[av.Packet[Any]]) -> Iterator[av.Packet[Any]]:
        """Holds a group of pictures at a time, since a frame lasts until the next in time."""
        if not self._can_skip:
            yield from packets
            return
        group: list[av.Packet[Any]] = []
        is_first = True
        for packet in packets:
            # An empty packet ends the stream.
            if group and (not packet.size or self._starts_afresh(packet)):
                yield from self._needed_in(group, packet, is_first)
                group, is_first = [], False
            elif len(group) == _MOST_HELD:
                yield from group
                group = []
            group.append(packet)
        yield from group

    def _needed_in(
        self, group: list[av.Packet[Any]], following: av.Packet[Any], is_first: bool
    ) -> list[av.Packet[Any]]:
        times = np.array([seconds_from_start(self._container, p) for p in group], float)
        order = np.argsort(times, kind="stable")
        is_regular = np.abs(times - times[order]).max() < _FURTHEST_REORDER_SECONDS
        if not is_regular or any(packet.is_discard for packet in group):
            return group
        end = seconds_from_start(self._container, following) if following.size else None
        due = [self._schedule(time) for time in (*times[order], end or 0)]
        shown = set(order[np.diff(due) > 0])
        if is_first:  # It stands for any sample before its time.
            shown.add(order[0])
        if end is None:
            shown.update(order[-_LAST_FRAMES:])
        last = max(shown, default=-1)
        return [
            packet
            for place, packet in enumerate(group)
            if place in shown or self._is_needed_by_others(packet, place < last)
        ]

    def _is_needed_by_others(self, packet: av.Packet[Any], before_a_sample: bool) -> bool:
        headers = self._headers(packet)
        if _PARAMETER_SETS.get(self._codec, set()).intersection(map(self._type, headers)):
            return True
        is_disposable = self._codec == "h264" and any(
            self._type(header) == _H264_SLICE and not header & _H264_REFERENCE_BITS
            for header in headers
        )
        return before_a_sample and not is_disposable

    def _starts_afresh(self, packet: av.Packet[Any]) -> bool:
        if not (packet.is_keyframe and self._length_size):
            return packet.is_keyframe
        return not _IDR[self._codec].isdisjoint(map(self._type, self._headers(packet)))

    def _headers(self, packet: av.Packet[Any]) -> list[int]:
        """The first byte of each NAL unit."""
        content, size, place, headers = memoryview(packet), self._length_size, 0, []
        while size and place + size < len(content):
            headers.append(content[place + size])
            place += size + int.from_bytes(content[place : place + size])
        return headers

    def _type(self, header: int) -> int:
        return header & 0x1F if self._codec == "h264" else header >> 1 & 0x3F
