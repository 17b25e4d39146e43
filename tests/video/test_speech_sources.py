"""The right speech is taken from a video's files, tracks and sound, and nothing else is."""

import re
import shutil
from difflib import SequenceMatcher

import numpy as np
import pytest
import torch

from densecue import Event, InputError
from densecue.data.extracted import Extraction
from densecue.data.input_checks import is_telemetry, repeats_annotations
from densecue.data.video_files import with_subtitles
from densecue.video import speech as transcription
from densecue.video.extractor import Extractor
from densecue.video.speech import VoiceDetector, sound
from tests.local import CPU
from tests.video.films import CASES, expected


def speech(path, annotations=(), allow=(), languages=(), **settings):
    recipe = Extraction(encoder="timm/unused", fps=1, normalized=True, **settings)
    (video,) = with_subtitles([path])
    return Extractor(recipe, CPU).speech(video, 12, allow, languages, annotations).speech


def right_lines(name):
    lines, *_ = expected(name).values()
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


@pytest.mark.parametrize("name", ["ass_sidecar", "flag_first", "ass_drawing.mkv"])
def test_ass_and_tags_in_any_order_give_the_lines_that_are_said(name):
    path = CASES / name
    assert speech(path / "clip.mp4" if path.is_dir() else path) == right_lines(name)


def test_a_model_gets_subtitles_in_its_language_or_a_refusal():
    film, german = CASES / "two_languages.mkv", (Event(1, 3, "Erhitze die Pfanne."),)
    assert speech(film) == speech(film, languages=["de"]) == german
    assert speech(film, languages=["en"]) == right_lines(film.name)
    assert speech(film, language="fr") == ()
    with pytest.raises(InputError, match=r"is de, but .* speech in fr.*--allow speech_language"):
        speech(film, languages=["fr"])
    assert speech(film, languages=["fr"], allow=["speech_language"]) == german


def test_the_language_of_untagged_subtitles_is_told_by_their_text(tmp_path):
    film = shutil.copy(CASES / "flag_first/clip.mp4", tmp_path / "clip.mp4")
    shutil.copy(CASES / "flag_first/clip.sdh.eng.srt", tmp_path / "clip.srt")
    assert len(speech(film, languages=["en"])) == 3
    with pytest.raises(InputError, match=r"language of clip\.srt is en"):
        speech(film, languages=["de"])


def test_subtitles_that_cannot_be_read_are_refused_unless_there_are_others(tmp_path):
    film = shutil.copy(CASES / "flag_first/clip.mp4", tmp_path / "clip.mp4")
    (tmp_path / "clip.en.ttml").write_text("<tt/>")
    with pytest.raises(InputError, match=r"clip\.en\.ttml holds subtitles in a format"):
        speech(film)
    shutil.copy(CASES / "flag_first/clip.sdh.eng.srt", tmp_path)
    assert len(speech(film)) == 3


CAPTIONS = (Event(0, 4, "Rinse the leek under the tap."), Event(5, 9, "Cut it into thin rings."))


@pytest.mark.parametrize(
    ("lines", "is_copy"),
    [
        (CAPTIONS, True),
        ([(1, 5, "RINSE THE LEEK UNDER THE TAP"), (7, 11, "cut it into thin rings")], True),
        ([(0, 4, "Rinse the onion under the tap."), (5, 9, "Cut it into rings.")], True),
        (
            [(0, 2, "Rinse the leek"), (2, 6, "under the tap. Cut it"), (6, 9, "into thin rings")],
            True,
        ),
        ([(0, 4, "Rinse the leek under the tap."), *[(5, 6, "and more that is said")] * 9], True),
        (
            [(0, 4, "Leeks are sandy, so I rinse them well"), (5, 9, "and now some thin rings")],
            False,
        ),
        ([], False),
    ],
    ids=["same", "retimed", "corrected", "cut otherwise", "among others", "speech", "silence"],
)
def test_annotations_are_known_by_their_content(lines, is_copy):
    lines = [line if isinstance(line, Event) else Event(*line) for line in lines]
    assert repeats_annotations(lines, CAPTIONS) is is_copy


def test_a_track_that_repeats_the_annotations_is_no_speech():
    film = CASES / "ass_drawing.mkv"
    assert speech(film, [CAPTIONS]) == right_lines(film.name)
    assert speech(film, [CAPTIONS, right_lines(film.name)]) == ()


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
        ([".de", ".sdh.en"], "en", ".sdh.en"),
        ([".part2.en"], None, None),
    ],
)
def test_a_sidecar_is_chosen_by_its_tags(tmp_path, tags, language, taken):
    for tag in tags:
        (tmp_path / f"my.clip{tag}.srt").touch()
    (video,) = with_subtitles([tmp_path / "my.clip.mp4"])
    right = None if taken is None else tmp_path / f"my.clip{taken}.srt"
    assert next(iter(video.subtitle_files(language)), None) == right


def test_subtitles_from_a_timeline_that_starts_at_one_hour_are_moved():
    assert [line.start for line in speech(CASES / "hour_offset.mp4")] == [1, 4, 7]


def test_telemetry_is_not_speech(tmp_path, caplog):
    caplog.set_level("INFO")
    assert speech(CASES / "drone_telemetry.mp4") == right_lines("drone_telemetry.mp4")
    assert "Not speech but a camera's telemetry: the subtitles in" in caplog.text
    cues = (
        f"{n}\n00:00:0{n},000 --> 00:00:0{n},999\n<font size='28'>FrameCnt: {n}, DiffTime: 33ms\n"
        f"2024-05-01 12:00:0{n}.120\n[iso: 100] [shutter: 1/400.0] [fnum: 2.8]</font>\n"
        for n in range(1, 9)
    )
    (tmp_path / "DJI_1.SRT").write_text("\n".join(cues))
    assert speech(shutil.copy(CASES / "hour_offset.mp4", tmp_path / "DJI_1.MP4")) == ()
    assert "telemetry: DJI_1.SRT" in caplog.text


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
