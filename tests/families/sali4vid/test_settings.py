import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from densecue.config.settings import lookup
from densecue.config.space import load_space
from densecue.families import load_recipe, stages
from densecue.training.examples import Examples
from tests.families.sali4vid.small import TRAINING_ROWS, mean_loss, small_job, small_network
from tests.local import batch_of

SPACES = ["sali4vid-youcook2", "sali4vid-vitt", "sali4vid-charades", "sali4vid-demo"]
PAPER = {
    "prepare.saliency.alpha": 10,
    "prepare.retrieval.beta": 1,
    "prepare.retrieval.k": 10,
    "loss.denoising_weight": 1,
    "loss.label_smoothing": 0.1,
    "train.lr": 1e-6,
    "model.retrieval_lr": 1e-4,
}


def loss_with(output, settings):
    job, network = small_network(output, settings)
    network.load_state_dict(small_network(output)[1].state_dict(), strict=False)
    return mean_loss(network, batch_of(job, TRAINING_ROWS))


@pytest.mark.parametrize(
    "change",
    [
        {"prepare.saliency.enabled": False},
        {"prepare.saliency.alpha": 30},
        {"prepare.saliency.shape": "binary"},
        {"prepare.saliency.shape": "gaussian"},
        {"prepare.saliency.skew": "start"},
        {"prepare.saliency.skew": "random"},
        {"prepare.retrieval.enabled": False},
        {"prepare.retrieval.beta": 3},
        {"prepare.retrieval.k": 5},
        {"prepare.retrieval.segmentation": "windows"},
        {"prepare.retrieval.segmentation": "fixed_threshold"},
        {"prepare.retrieval.running_mean": False},
        {"prepare.retrieval.pooling": "max"},
        {"prepare.retrieval.store.fraction": 0.5},
        {"prepare.max_speech_tokens": 1},
        {"model.mask_padding": False},
        {"model.dropout": 0.1},
        {"loss.denoising_weight": 0},
        {"loss.denoising_weight": 0.5},
        {"loss.label_smoothing": 0},
        {"loss.noise_density": 0.5},
        {"loss.mean_noise_span": 1},
    ],
    ids=str,
)
def test_each_setting_changes_the_loss_with_the_cache_on(output, change):
    before = loss_with(output, {})
    assert loss_with(output, change) != before
    assert loss_with(output, {}) == before


def test_an_outside_store_is_read_again_when_its_file_changes(output, tmp_path):
    path = tmp_path / "embeddings.npy"
    for axis in (0, 1):
        np.save(path, np.eye(64, dtype=np.float32)[[axis]])
        job = small_job(output, {"prepare.retrieval.store.embeddings": str(path)})
        assert torch.equal(batch_of(job, [0])["retrieved"][0, 0], torch.eye(64)[axis])


@pytest.mark.parametrize("name", SPACES)
def test_a_search_starts_with_the_papers_values_and_leaves_stage_one_alone(name):
    space = load_space(name, {}).space
    first_stage, recipe = stages(load_recipe(space.recipe, space.settings))
    assert not first_stage.prepare.saliency.enabled
    assert not first_stage.prepare.retrieval.enabled
    assert first_stage.dataset == recipe.dataset
    for setting, parameter in space.parameters.items():
        first = lookup(recipe.to_json(), setting) if parameter.first is None else parameter.first
        assert first == PAPER[setting]
        assert parameter.holds(first)
        for value in parameter.extremes:
            trial = load_recipe(space.recipe, space.settings, {setting: value})
            assert stages(trial)[0] == first_stage


def test_stage_one_follows_stage_twos_architecture():
    changes = {"prepare.text.time_bins": 50, "model.temporal.layers": 3, "prepare.frames": 7}
    first_stage = stages(load_recipe("sali4vid-demo", changes))[0].to_json()
    assert {name: lookup(first_stage, name) for name in changes} == changes


def test_preparing_imports_neither_torch_nor_transformers(output):
    job = small_job(output)
    script = """
import json, pathlib, sys, numpy
from densecue.families import get_family, parse_recipe
from densecue.schema import Video
settings = parse_recipe(json.loads(sys.argv[1]), "test").preparation()
preparer = get_family("sali4vid").preparer(settings, pathlib.Path(sys.argv[2]))
preparer.inputs(Video("new", 3.0, numpy.ones((3, 64))))
print(*{"torch", "transformers", "faiss"} & set(sys.modules))
"""
    arguments = [json.dumps(job.recipe.to_json()), Examples(job.examples).assets]
    printed = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert printed.split() == ["faiss"]


def test_stage_one_can_start_from_a_released_checkpoint(tmp_path):
    path = tmp_path / "vid2seq.pth"
    path.touch()
    changes = {"init_settings.init_from": str(path), "model.mask_padding": False}
    first_stage, _ = stages(load_recipe("sali4vid-youcook2", changes))
    assert (first_stage.init_from, first_stage.model.mask_padding) == (str(path.resolve()), False)
