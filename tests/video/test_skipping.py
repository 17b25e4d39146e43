"""Skipping packets and shrinking early change no sampled frame."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from densecue.data.extracted import Extraction
from densecue.video.extractor import FrameEncoder
from densecue.video.frames import FrameSampler, frames_at
from densecue.video.skipping import Skipper
from tests.local import CPU
from tests.video.films import write_video

RATE, FRAMES = 20, 130
GROUND = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 48, 3), dtype=np.uint8))
X265 = "log-level=none:keyint=30:"
# Each with the largest share of its packets that may still be decoded, at a sample every 2 s.
ENCODINGS = {
    "h264.mp4": ("libx264", {"g": "30", "x264-params": "b-adapt=0"}, 0.5),
    "h264.mkv": ("libx264", {"g": "30", "bf": "0"}, 0.6),
    "open-gop.mp4": ("libx264", {"g": "30", "x264-params": "open-gop=1:b-adapt=0"}, 0.7),
    "refresh.mp4": ("libx264", {"g": "10", "x264-params": "intra-refresh=1:bframes=0"}, 1),
    "hevc.mp4": ("libx265", {"x265-params": f"{X265}open-gop=0"}, 0.7),
    "layers.mp4": ("libx265", {"x265-params": f"{X265}temporal-layers=3"}, 1),
    "vp9.webm": ("libvpx-vp9", {"g": "30", "cpu-used": "8"}, 0.6),
    "av1.mkv": ("libsvtav1", {"g": "30", "preset": "12"}, 0.6),
    "mpeg4.avi": ("mpeg4", {"g": "30"}, 1),
}


def write_pan(path, codec, options):
    wide = GROUND.resize((400, 64))
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, RATE, options)
        stream.width = stream.height = 64
        for left in range(FRAMES):
            frame = av.VideoFrame.from_image(wide.crop((left, 0, left + 64, 64)))
            frame.pts, frame.time_base = left, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ENCODINGS)
def test_the_samples_are_those_of_decoding_every_frame(tmp_path, name):
    codec, options, most = ENCODINGS[name]
    path = write_pan(tmp_path / name, codec, options)
    with av.open(path) as container:
        every = [frame.to_image().tobytes() for frame in container.decode(video=0)]
    assert len(set(every)) == FRAMES

    for fps in (0.49, 1.3, 7.1):
        sampler = FrameSampler(path, fps)
        found = [every.index(image.tobytes()) for image, n in sampler for _ in range(n)]
        assert sampler.duration == pytest.approx(FRAMES / RATE, abs=0.01)
        assert found == [int(t * RATE) for t in np.arange(0.5 / fps, FRAMES / RATE, 1 / fps)]
    late = [every.index(image.tobytes()) for image in frames_at(path, [4.02, 4.03, 5.51, 99], 64)]
    assert late == [80, 80, 110, FRAMES - 1]

    with av.open(path) as container:
        skipper = Skipper(container, container.streams.video[0], lambda time: round(time / 2))
        assert sum(p.size > 0 for p in skipper.needed(container.demux())) <= most * FRAMES


def test_only_a_large_frame_is_shrunk_and_it_keeps_its_shape(tmp_path):
    image = GROUND.resize((320, 160))
    path = write_video(tmp_path / "wide.mp4", [(0, image)], 1, aspect=Fraction(2), rotation=90)
    sizes = [next(iter(FrameSampler(path, 1, side)))[0].size for side in (40, 500)]
    assert sizes == [(40, 160), (160, 640)]
    assert next(frames_at(path, [0.5], 80)).size == (20, 80)


def test_a_frame_that_was_shrunk_early_gives_the_encoder_the_same_input(tmp_path, tiny_clip):
    noise = np.random.default_rng(0).integers(256, size=(18, 32, 3), dtype=np.uint8)
    path = write_video(tmp_path / "a.mp4", [(0, Image.fromarray(noise).resize((322, 180)))], 1)
    encoder = FrameEncoder(Extraction(encoder=tiny_clip[0], fps=1, normalized=True), CPU)
    (whole, _), (small, _) = (
        next(iter(FrameSampler(path, 1, s))) for s in (None, encoder.short_side)
    )
    assert small.size == (57, 32)
    # Two grey levels, after normalisation.
    assert (encoder._preprocess(whole) - encoder._preprocess(small)).abs().max() < 0.04
