"""A video that does not suit a model is put right or refused, by every way in.

The models here are untrained: no check depends on the weights.
"""

import json
import shutil
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
from mlflow.exceptions import MlflowException

import densecue
from densecue import Event, InputError
from densecue.cli import main
from densecue.config.settings import merge
from densecue.data.input_checks import traits
from densecue.families import get_family
from densecue.files import read_json, write_json
from densecue.schema import Video
from densecue.tracking.pyfunc import CaptioningModel
from densecue.tracking.registry import SIGNATURE
from densecue.training.examples import Examples
from tests.local import SMALL_DEMO, densecue_json, make_job, saved

ENGLISH = "and now we chop the onion with a knife and then we stir the soup"
FRENCH = "et maintenant nous coupons les oignons avec un couteau puis nous remuons la soupe"
RANDOM = np.random.default_rng(0)
AXIS = RANDOM.normal(size=64)


def frames(axis=AXIS, count=20):
    rows = axis + 0.3 * RANDOM.normal(size=(count, 64))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


@pytest.fixture(scope="module")
def speaking(shared_output, tmp_path_factory):
    """A model whose training videos all had English speech, and frames near `AXIS`."""
    settings = {"init_from": None, "model.decoding.max_tokens": 4, "prepare.max_speech_tokens": 64}
    job = make_job("sali4vid-demo-stage1", shared_output, SMALL_DEMO | settings, "speaking")
    network = get_family("sali4vid").network(job.recipe, Examples(job.examples).assets, False)
    folder = saved(job, network.weights(), tmp_path_factory.mktemp("checks") / "bundle")
    videos = [Video("", 20, frames(), (Event(0, 5, ENGLISH),)) for _ in range(8)]
    return changed(folder, folder, features={**traits(videos, 1), "speech_languages": ["en"]})


def changed(bundle, to, **changes):
    if to != bundle:
        shutil.copytree(bundle, to)
    write_json(to / "bundle.json", merge(read_json(to / "bundle.json"), changes))
    return to


def write_card(features, text):
    """A data set of one video, in the working directory."""
    np.savez("features.npz", v=features)
    events = {"duration": 20, "timestamps": [[0, 5]], "sentences": ["a cook stirs the soup"]}
    write_json(Path("val.json"), {"v": events})
    card = {"splits": {"val": "val.json"}, "features": {"path": "features.npz"}}
    if text:
        write_json(Path("speech.json"), {"v": {"start": [0], "end": [5], "text": [text]}})
    write_json(Path("card.yaml"), card | ({"speech": "speech.json"} if text else {}))


@pytest.mark.parametrize(
    ("check", "features", "text"),
    [
        (None, frames(), ENGLISH),
        (None, 7 * frames(), ENGLISH),
        ("no_speech", frames(), None),
        ("speech_language", frames(), FRENCH),
        ("cut_speech", frames(), " ".join([ENGLISH] * 10)),
        ("other_features", frames(-AXIS), ENGLISH),
    ],
    ids=["suits", "unscaled", "no_speech", "speech_language", "cut_speech", "other_features"],
)
def test_a_mismatch_is_refused_until_it_is_allowed(
    speaking, check, features, text, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_card(features, text)
    model, server = densecue.load(speaking), CaptioningModel(speaking)
    speech = text and [Event(0, 5, text)]
    row = {"features": features, "speech": text and {"start": [0], "end": [5], "text": [text]}}
    calls = [
        lambda allow: model.caption(features, speech=speech, allow=allow),
        lambda allow: model.caption_many([features], speech=[speech], allow=allow),
        lambda allow: server.predict([row], {"allow": allow}),
    ]
    bare = ["--no-log", "--no-baselines", "--metrics", "f1"]
    commands = [
        ["caption", "card.yaml", "--model", str(speaking)],
        ["evaluate", str(speaking), "dataset=card.yaml", *bare],
    ]
    for call in calls:
        if check:
            with pytest.raises(InputError, match=f"--allow {check}"):
                call([])
        call([check] if check else [])
    for command in commands:
        if check:
            assert main(command) == 2
            assert f"--allow {check}" in capsys.readouterr().err
        densecue_json(capsys, *command, *(["--allow", check] if check else []))


def test_a_silent_video_is_captioned_if_it_is_known_to_be_or_the_model_is_used_to_it(
    speaking, tmp_path, caplog
):
    used = densecue.load(changed(speaking, tmp_path / "used", features={"speech_share": 0.5}))
    used.caption(frames())
    assert "gets none" not in caplog.text
    densecue.load(speaking).caption(frames(), speech=[])
    assert "gets none" in caplog.text


def test_frames_are_scaled_as_the_training_ones_were(trained_mccl, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Powers of two scale a float exactly.
    unit = np.eye(64, dtype=np.float32)[np.arange(20) // 7]
    model = densecue.load(trained_mccl[1])
    assert model.caption(8 * unit) == (expected := model.caption(unit))
    write_card(8 * unit, None)
    arguments = [trained_mccl[1], "dataset=card.yaml", "--no-log", "--metrics", "f1"]
    file = Path(densecue_json(capsys, "evaluate", *arguments)["predictions"])
    times = [event["timestamp"] for event in json.loads(file.read_text())["results"]["v"]]
    assert times == [[event.start, event.end] for event in expected]

    raw = densecue.load(changed(trained_mccl[1], tmp_path / "raw", features={"normalized": False}))
    with pytest.raises(InputError, match=r"have unit length.*--allow other_features"):
        raw.caption(unit)
    with pytest.raises(InputError, match="--allow zero_features"):
        model.caption(0 * unit)
    with pytest.raises(InputError, match="Did you mean no_speech"):
        model.caption(unit, allow="nospeech")


def test_an_imported_model_sees_a_film_in_windows(speaking, tmp_path, monkeypatch):
    changes = {"features": {"long_duration": None}, "training": {"imported_from": "released.pth"}}
    folder = changed(speaking, tmp_path / "imported", **changes)
    index = read_json(folder / "bundle.json")
    del index["features"]["long_duration"]
    write_json(folder / "bundle.json", index)
    model, seen = densecue.load(folder), []

    def predict(videos):
        for video in videos:
            seen.append(video.duration)
            yield video.id, []

    monkeypatch.setattr(model, "predict", predict)
    # The whole transcript would be cut, and no window's is.
    speech = [Event(start, start + 5, ENGLISH) for start in range(0, 5400, 400)]
    model.caption(frames(count=5400), speech=speech)
    assert seen == [600] * 17
    with pytest.raises(InputError, match="cut_speech"):
        model.caption(frames(count=5400), speech=speech, windows=False)


@pytest.fixture(scope="module")
def served(trained_mccl, tmp_path_factory):
    """A model as MLflow's server holds it."""
    folder = tmp_path_factory.mktemp("served") / "model"
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module="densecue.tracking.pyfunc",
        data_path=str(trained_mccl[1]),
        pip_requirements=[],
        signature=SIGNATURE,
    )
    return mlflow.pyfunc.load_model(str(folder))


def ask(served, features, params):
    from mlflow.pyfunc.scoring_server import invocations

    body = json.dumps({"inputs": [{"features": features.tolist()}], "params": params})
    return json.loads(invocations(body, "application/json", served, None).response)["predictions"][
        0
    ]


@pytest.mark.filterwarnings("ignore:.*An input example was not provided")
def test_the_server_honours_params_and_gives_its_notes(served):
    features = frames()
    usual = ask(served, features, None)
    assert usual
    for params in ({"decoding.min_confidence": 1}, {"decoding": {"min_confidence": 1}}):
        assert ask(served, features, params) == []
    assert len(ask(served, features, {"model.min_events": len(usual) + 1})) > len(usual)
    assert ask(served, features, {}) == usual
    for event in (noted := ask(served, 0 * features, {"allow": ["zero_features"]})):
        assert "the features are all zero" in event["notes"]
    assert noted


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"min_confidence": 0.5}, "min_confidence is fixed by the model"),
        ({"decoding.min_confidnce": 0.5}, "Did you mean decoding.min_confidence"),
        ({"decoding.min_confidence": 2}, "decoding.min_confidence"),
        ({"decoding.method": "consensus", "decoding.samples": 10**9}, "a request's limit"),
        ({"windows": "no"}, "not true or false"),
        ({"allow": 3}, "not a list of names"),
        ([1], "params must be a dict"),
    ],
)
def test_the_server_refuses_params_that_it_cannot_honour(served, params, cause):
    with pytest.raises(MlflowException, match=cause) as raised:
        ask(served, frames(), params)
    assert raised.value.get_http_status_code() == 400
