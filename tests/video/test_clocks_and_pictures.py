"""Files whose clock breaks, and pictures that are not stored as they are shown."""

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from densecue import InputError
from densecue.video.container import without_strays
from densecue.video.frames import FrameSampler
from densecue.video.speech import sound
from tests.video.films import CASES, expected, grey, write_greys, write_video


def levels(frames):
    return np.array([np.mean(image) for image, count in frames for _ in range(count)])


@pytest.mark.parametrize(
    "name",
    ["joined_recordings.ts", "joined_recordings_ps.mpg", "clock_jump.ts", "one_late_frame.mp4"],
)
def test_a_video_goes_on_where_its_clock_breaks(name):
    frames, right = FrameSampler(CASES / name, 1), expected(name)
    # Video's luma runs from 16 to 235.
    assert 16 + levels(frames) * 219 / 255 == pytest.approx(right["luma_at_1_fps"], abs=2)
    assert frames.duration == pytest.approx(right["duration"], abs=0.11)


@pytest.mark.parametrize("starts", [(0, 0, 0), (500, 0, 90_000), (0, 3000, 3000)])
def test_the_sound_of_joined_recordings_stays_with_the_picture(tmp_path, starts):
    time = np.arange(4 * 16_000)
    beep = np.sin(time / 5) * (time // 16_000 == 2) / 2
    joined = b"".join(
        write_greys(tmp_path / "a.ts", 4, sound=beep, output_ts_offset=str(start)).read_bytes()
        for start in starts
    )
    frames = FrameSampler(joined, 1)
    assert levels(frames) / 10 == pytest.approx([0.4, 1.4, 2.4, 3.4] * 3, abs=0.5)
    assert frames.duration == pytest.approx(12, abs=0.5)
    pieces = sound(joined, 600)
    loud = np.concatenate([at + np.flatnonzero(part > 0.2) / 16_000 for at, part in pieces])
    assert loud[np.diff(loud, prepend=-9) > 1] == pytest.approx([2, 6, 10], abs=0.5)


def test_a_short_loss_of_signal_and_a_long_still_are_kept(tmp_path):
    for name, gap in {"a.ts": 6, "a.mkv": 600}.items():
        times = [*np.arange(0, 2, 0.2), *np.arange(2 + gap, 4 + gap, 0.2)]
        frames = FrameSampler(
            write_video(tmp_path / name, [(t, grey(9)) for t in times], gap + 4), 1
        )
        assert len(levels(frames)) == gap + 4


def kept(times):
    return [time for time, _ in without_strays(((time, None) for time in times), 0.04, 8)]


@pytest.mark.parametrize("place", range(1, 7))
@pytest.mark.parametrize("stray", [-600, 600])
def test_a_lone_frame_with_a_wrong_time_is_left_out(place, stray):
    times = [0, 1, 2, 3, 4, 5]
    assert kept([*times[:place], stray, *times[place:]]) == times


@pytest.mark.parametrize("times", [[0, 1, 600, 601, 2, 3], [0, 2, 4, 6, 0, 2, 4]])
def test_a_clock_that_goes_back_for_good_is_refused_where_the_format_forbids_it(times):
    with pytest.raises(InputError, match="has a broken clock: it goes back from"):
        kept(times)


def test_a_mirrored_video_is_flipped_and_not_upside_down():
    with av.open(CASES / "mirrored.mp4") as container:
        stored = list(container.decode(video=0))[2].to_image()
    image, _ = next(iter(FrameSampler(CASES / "mirrored.mp4", 1)))
    assert np.array_equal(image, ImageOps.mirror(stored))
    assert not np.array_equal(image, stored.rotate(180))


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_every_mirrored_orientation_comes_out_upright(tmp_path, degrees):
    upright = Image.new("RGB", (32, 64))
    upright.paste((255, 255, 255), (0, 0, 16, 16))
    stored = ImageOps.mirror(upright).rotate(-degrees, expand=True)
    file = write_video(tmp_path / "a.mp4", [(0, stored)], 1, rotation=degrees, mirror=True)
    ((image, _),) = FrameSampler(file, 1)
    assert np.abs(np.int16(image) - np.int16(upright)).mean() < 3


def test_hdr_looks_as_its_sdr_original_does():
    hdr, sdr = (
        np.int16([np.asarray(image) for image, _ in FrameSampler(CASES / name, 1)])
        for name in ("hdr_pq.mp4", "hdr_pq.sdr-original.mp4")
    )
    with av.open(CASES / "hdr_pq.mp4") as container:
        unmapped = np.int16(next(container.decode(video=0)).to_image())
    assert np.abs(hdr - sdr).mean() < 10 < 40 < np.abs(unmapped - sdr[0]).mean()


@pytest.mark.parametrize(("transfer", "grey_card", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)])
def test_hdrs_reference_levels_come_out_as_grey_and_white(tmp_path, transfer, grey_card, white):
    """The signals are those of ITU-R BT.2408, for PQ and for HLG."""
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 1, width=16, height=16, pix_fmt="yuv420p")
        stream.codec_context.color_trc, stream.codec_context.color_primaries = transfer, 9
        for signal in (0, grey_card, white, 1):
            container.mux(
                stream.encode(
                    av.VideoFrame.from_image(Image.new("RGB", (16, 16), (round(255 * signal),) * 3))
                )
            )
        container.mux(stream.encode())
    assert levels(FrameSampler(tmp_path / "a.mkv", 1)) == pytest.approx([0, 110, 243, 255], abs=6)


def test_a_colour_matrix_that_cannot_be_converted_is_named():
    with pytest.raises(InputError, match=r"ycgco_matrix\.mkv uses the colour matrix YCgCo"):
        list(FrameSampler(CASES / "ycgco_matrix.mkv", 1))
