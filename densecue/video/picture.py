"""From a decoded frame to the picture that a player shows."""

from functools import cache

import av
import numpy as np
from av.sidedata.sidedata import Type
from av.video.stream import VideoStream
from PIL.Image import Image, Transpose, fromarray

from densecue.data.video_files import BadFileError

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


class Display:
    """Makes a stream's pixels square and SDR, and mirrors and turns its frames as they ask."""

    def __init__(self, stream: VideoStream) -> None:
        codec = stream.codec_context
        if codec.color_trc == _UNSPECIFIED and codec.codec_tag in _DOLBY_VISION_ONLY:
            raise BadFileError("is HDR in Dolby Vision's own colours. Convert it to HDR10 or SDR.")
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
        if frame.color_trc in (_PQ, _HLG):
            return _tone_mapped(frame, width)
        image: Image = frame.to_image(width=width, height=frame.height)
    except av.FFmpegError:
        if frame.colorspace not in _RARE_MATRICES:
            raise
        raise BadFileError(
            f"uses the colour matrix {_RARE_MATRICES[frame.colorspace]}, which densecue does not "
            "read. Convert it to BT.709."
        ) from None
    return image


def _tone_mapped(frame: av.VideoFrame, width: int) -> Image:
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
    return fromarray((255 * light ** (1 / _SDR_GAMMA) + 0.5).astype(np.uint8))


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
