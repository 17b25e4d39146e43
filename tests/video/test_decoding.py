import os
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from densecue import InputError
from densecue.video.frames import FrameSampler
from densecue.video.speech import embedded_subtitles, sound
from tests.video.films import grey, write_greys, write_video


def sampled(source, fps=1):
    """Each sample's grey level in tens, which `write_greys` makes its time; and the duration."""
    frames = FrameSampler(source, fps)
    levels = [np.mean(image) / 10 for image, count in frames for _ in range(count)]
    return levels, frames.duration


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.flv", "a.ts", "http:a #1.mp4"])
def test_samples_are_the_frames_on_screen_at_the_middle_of_each_second(tmp_path, name):
    # MPEG-TS starts its clock later than 0.
    levels, duration = sampled(write_greys(tmp_path / name, 4, max_delay="700000"))
    assert levels == pytest.approx([0.4, 1.4, 2.4, 3.4], abs=0.15)
    assert duration == pytest.approx(4, abs=0.21)


def test_bytes_give_what_the_file_gives_and_the_rate_may_be_any(tmp_path):
    file = write_greys(tmp_path / "a.mp4", 8)
    assert sampled(file.read_bytes()) == sampled(file)
    assert sampled(file, fps=0.25)[0] == pytest.approx([2, 6], abs=0.15)
    assert len(sampled(file, fps=10)[0]) == 80


def test_a_variable_rate_is_sampled_by_the_clock(tmp_path):
    burst = [(n / 50, grey(10)) for n in range(50)]
    file = write_video(tmp_path / "a.mp4", [*burst, (1, grey(100)), (4.6, grey(200))], end=7)
    levels, duration = sampled(file)
    assert (np.round(levels).tolist(), duration) == ([1, 10, 10, 10, 10, 20, 20], 7)


@pytest.mark.parametrize("seconds", [0.2, 0.5])
def test_a_very_short_video_has_one_sample(tmp_path, seconds):
    levels, duration = sampled(write_greys(tmp_path / "a.mp4", seconds, rate=10))
    assert (len(levels), duration) == (1, pytest.approx(seconds))


def test_a_still_picture_lasts_as_long_as_its_sound(tmp_path):
    file = write_video(tmp_path / "a.mp4", [(0, grey(50))], 1, sound=np.zeros(5 * 16_000))
    assert np.round(sampled(file)[0]).tolist() == [5] * 5


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotated_video_comes_out_upright(tmp_path, degrees):
    upright = Image.new("RGB", (32, 64))
    upright.paste((255, 255, 255), (0, 0, 16, 16))
    # The display matrix says how far to turn the stored picture anticlockwise.
    stored = upright.rotate(-degrees, expand=True)
    file = write_video(tmp_path / "a.mp4", [(0, stored)], 1, rotation=degrees)
    ((image, _),) = FrameSampler(file, 1)
    assert image.size == (32, 64)
    assert np.abs(np.int16(image) - np.int16(upright)).mean() < 3


def test_wide_pixels_are_made_square(tmp_path):
    ((image, _),) = FrameSampler(write_greys(tmp_path / "a.mp4", 1, aspect=Fraction(2)), 1)
    assert image.size == (64, 32)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_does_not_reach_another_file(tmp_path, monkeypatch, text, name):
    monkeypatch.chdir(tmp_path)
    write_greys(tmp_path / "other.ts", 2)
    (tmp_path / name).write_text(text)
    if name.endswith("m3u8") or text.startswith("ffconcat"):
        with av.open(name) as unguarded:
            assert len(list(unguarded.decode(video=0))) == 10
    for source in (tmp_path / name, text.encode()):
        with pytest.raises(InputError, match="playlists are refused"):
            sampled(source)


def test_bad_files_are_named_with_their_cause(tmp_path):
    whole = write_greys(tmp_path / "whole.mkv", 20).read_bytes()
    (tmp_path / "half.mkv").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not found")
    os.mkfifo(tmp_path / "pipe.mp4")
    write_video(tmp_path / "days.mkv", [(0, grey(0)), (90_000, grey(9))], 90_001)
    with av.open(tmp_path / "sound.mp4", "w") as container:
        stream = container.add_stream("aac", 16_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 16_000), np.float32), "fltp", "mono")
        frame.sample_rate = 16_000
        container.mux([*stream.encode(frame), *stream.encode()])
    for name, cause in {
        "half.mkv": "is cut short",
        "empty.mp4": "is empty",
        "text.mp4": "is damaged, or is not a video",
        "pipe.mp4": "is not a file",
        "absent.mp4": "does not exist",
        "days.mkv": "is longer than the limit of 24 hours",
        "sound.mp4": "has no picture",
    }.items():
        with pytest.raises(InputError, match=f"{name} {cause}"):
            sampled(tmp_path / name)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_any_damage_gives_frames_or_our_own_error(tmp_path, name):
    whole = write_greys(tmp_path / name, 2, sound=np.zeros(8000)).read_bytes()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(30):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole), size=20)] = rng.integers(256, size=20)
        try:
            assert sum(count for _, count in FrameSampler(damaged.tobytes(), 1)) > 0
            list(sound(damaged.tobytes(), 30))
            embedded_subtitles(damaged.tobytes())
        except InputError:
            refused += 1
    assert refused > 0


def test_sound_comes_in_timed_pieces_and_a_silent_video_has_none(tmp_path):
    tone = np.sin(np.arange(5 * 16_000) / 5) * (np.arange(5 * 16_000) > 3 * 16_000) / 2
    pieces = list(sound(write_greys(tmp_path / "a.mp4", 5, sound=tone), piece_seconds=2))
    assert [start for start, _ in pieces] == pytest.approx([0, 2, 4], abs=0.15)
    start, samples = pieces[1]
    assert start + np.argmax(samples > 0.2) / 16_000 == pytest.approx(3, abs=0.01)
    silent = write_greys(tmp_path / "silent.mp4", 1)
    assert (list(sound(silent, 2)), embedded_subtitles(silent)) == ([], [])
