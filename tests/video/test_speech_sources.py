"""The right speech is taken from a video's files, tracks and sound, and nothing else is."""

import re
import shutil
from difflib import SequenceMatcher

import numpy as np
import pytest
import torch

from densecue import Event
from densecue.data.extracted import Extraction
from densecue.data.speech_checks import is_telemetry
from densecue.data.video_files import with_subtitles
from densecue.video import whisper as transcription
from densecue.video.extractor import Extractor
from densecue.video.speech import sound
from densecue.video.voices import VoiceDetector
from tests.local import CPU
from tests.video.films import CASES, expected


def speech(path, **settings):
    recipe = Extraction(encoder="timm/unused", fps=1, normalized=True, **settings)
    return Extractor(recipe, CPU).speech(with_subtitles([path])[0], 12)[0]


def right_lines(name):
    (lines,) = expected(name).values()
    return tuple(map(Event, lines["start"], lines["end"], lines["text"]))


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("two_languages.mkv", "en"),
        ("two_languages.mkv", "eng"),
        ("forced_track_first.mkv", None),
        ("forced_track_first.mkv", "en"),
        ("tagged_sidecar.mp4", None),
        ("tagged_sidecar.mp4", "en"),
    ],
)
def test_the_right_subtitles_are_taken(name, language, caplog):
    assert speech(CASES / name, language=language) == right_lines(name)
    assert not caplog.text


def test_a_choice_among_languages_and_a_missing_language_are_told(caplog):
    assert speech(CASES / "two_languages.mkv") == (Event(1, 3, "Erhitze die Pfanne."),)
    assert "has subtitles in de, en. Taking de" in caplog.text
    assert speech(CASES / "two_languages.mkv", language="fr") == ()
    assert "in de, en and not in fr" in caplog.text


@pytest.mark.parametrize(
    ("tags", "language", "taken"),
    [
        ([".de", ".eng"], "en", ".eng"),
        ([".en", ".ger"], "de", ".ger"),
        ([".de", ".English"], "en", ".English"),
        ([".de", ".en_US.cc"], "en", ".en_US.cc"),
        ([".pt-BR", ".pt-PT"], "pt-PT", ".pt-PT"),
        (["", ".en"], "en", ".en"),
        (["", ".de"], "en", ""),
        (["", ".de"], None, ""),
        ([".en.hi", ".hi"], "hi", ".hi"),
        ([".en.forced", ".en.sdh"], "en", ".en.sdh"),
        ([".mp4"], None, ".mp4"),
        ([".en.forced"], None, None),
        ([".de"], "en", None),
        ([".part2.en"], None, None),
    ],
)
def test_a_sidecar_is_chosen_by_its_tags(tmp_path, tags, language, taken):
    for tag in tags:
        (tmp_path / f"my.clip{tag}.srt").touch()
    (video,) = with_subtitles([tmp_path / "my.clip.mp4"])
    right = None if taken is None else tmp_path / f"my.clip{taken}.srt"
    assert video.subtitle_file(language) == right


def test_lines_after_the_end_are_warned_of(caplog):
    assert speech(CASES / "hour_offset.mp4") == ()
    assert expected("hour_offset.mp4")["warning"] in caplog.text


def test_telemetry_is_not_speech(tmp_path, caplog):
    assert speech(CASES / "drone_telemetry.mp4") == right_lines("drone_telemetry.mp4")
    assert "drone_telemetry.mp4 is not speech but a camera's telemetry" in caplog.text
    cues = (
        f"{n}\n00:00:0{n},000 --> 00:00:0{n},999\n<font size='28'>FrameCnt: {n}, DiffTime: 33ms\n"
        f"2024-05-01 12:00:0{n}.120\n[iso: 100] [shutter: 1/400.0] [fnum: 2.8]</font>\n"
        for n in range(1, 9)
    )
    (tmp_path / "DJI_1.SRT").write_text("\n".join(cues))
    assert speech(shutil.copy(CASES / "hour_offset.mp4", tmp_path / "DJI_1.MP4")) == ()
    assert "DJI_1.SRT is not speech" in caplog.text


def test_speech_full_of_numbers_is_still_speech():
    sums = ["2 times 3 is 6", "4 plus 4 makes 8", "take 1 from 9 for 8", "2 times 5 is 10"]
    assert not is_telemetry([Event(0, 1, text) for text in sums])


def test_channels_in_opposite_phase_do_not_cancel():
    ((_, samples),) = sound(CASES / "opposite_phase.mkv", 600)
    assert np.abs(samples).max() > 0.1


@pytest.mark.slow
def test_a_quiet_voice_is_found_and_the_process_keeps_its_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        detector = VoiceDetector()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    ((_, voice),) = sound(CASES / "opposite_phase.mkv", 600)
    twice = np.concatenate([voice, np.zeros(8 * 16_000, np.float32), voice]) / 100
    assert [passage.start for passage in detector.passages(twice)] == pytest.approx(
        [0, 10.5], abs=0.4
    )


@pytest.fixture(scope="module")
def listener(whisper):
    return transcription.Whisper(whisper, None, CPU)


def words(lines):
    return re.findall(r"\w+", " ".join(line.sentence for line in lines).lower())


def assert_heard(lines, right):
    """Whisper tiny mishears a short word of this synthetic voice, but must add none."""
    heard, said = words(lines), words(right)
    assert heard[:4] + heard[-1:] == said[:4] + said[-1:]
    assert len(heard) <= len(said)
    assert SequenceMatcher(None, heard, said).ratio() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["music_only.mkv", "silent_opening.mkv", "opposite_phase.mkv"])
def test_whisper_hears_what_is_said_and_no_more(listener, name):
    lines, right = listener.transcribe(CASES / name), right_lines(name)
    assert_heard(lines, right)
    if right:
        span = lines[0].start, lines[-1].end
        assert span == pytest.approx((right[0].start, right[-1].end), abs=0.6)


@pytest.mark.slow
def test_passages_far_apart_each_keep_their_time(listener, monkeypatch):
    ((_, voice),) = sound(CASES / "opposite_phase.mkv", 600)
    twice = np.concatenate([voice, np.zeros(8 * 16_000, np.float32), voice])
    monkeypatch.setattr(transcription, "sound", lambda *_: [(100, twice)])
    lines = listener.transcribe(b"")
    assert_heard(lines, 2 * right_lines("opposite_phase.mkv"))
    assert (lines[0].start, lines[-1].end) == pytest.approx((100, 115), abs=0.6)
