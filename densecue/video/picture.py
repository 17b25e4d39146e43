"""From a decoded frame to the picture that a player shows."""

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.video.stream import VideoStream
from PIL.Image import Image, Transpose

from densecue.data.video_files import BadFileError

# By their numbers in ITU-T H.273.
_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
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


def high_dynamic_range(stream: VideoStream) -> str | None:
    """The name of the stream's kind of HDR, if it has one."""
    return _HDR_TRANSFERS.get(stream.codec_context.color_trc)


class Display:
    """Makes a stream's pixels square, and mirrors and turns its frames as they ask."""

    def __init__(self, stream: VideoStream) -> None:
        self._stretch = min(4.0, max(0.25, float(stream.sample_aspect_ratio or 1)))
        self._is_mirrored: dict[int, bool] = {}

    def image(self, frame: av.VideoFrame) -> Image:
        image = _in_rgb(frame, max(1, round(frame.width * self._stretch)))
        # Asked once: a frame whose side data was read waits for the garbage collector.
        if frame.rotation not in self._is_mirrored:
            self._is_mirrored[frame.rotation] = _is_mirrored(frame)
        if self._is_mirrored[frame.rotation]:
            # FFmpeg's angle follows the matrix's first row, so the mirror is in the second.
            image = image.transpose(Transpose.FLIP_TOP_BOTTOM)
        return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def _in_rgb(frame: av.VideoFrame, width: int) -> Image:
    try:
        image: Image = frame.to_image(width=width, height=frame.height)
    except av.FFmpegError:
        if frame.colorspace not in _RARE_MATRICES:
            raise
        raise BadFileError(
            f"uses the colour matrix {_RARE_MATRICES[frame.colorspace]}, which densecue does not "
            "read. Convert it to BT.709."
        ) from None
    return image


def _is_mirrored(frame: av.VideoFrame) -> bool:
    matrix = frame.side_data.get(Type.DISPLAYMATRIX)
    if matrix is None:
        return False
    return bool(np.linalg.det(np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]) < 0)
