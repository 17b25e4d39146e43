"""Both default encoders with their real weights, on synthetic videos of clear scenes."""

import numpy as np
import pytest
import torch

from densecue import Event
from densecue.config.card import CPU_ENCODER, DEFAULT_ENCODER
from densecue.data.shards import Shards
from densecue.families import get_family
from densecue.jobs import prepare_job
from densecue.training.examples import Examples
from densecue.video.frames import FrameSampler
from tests.local import make_job
from tests.video.films import SCENES, render, write_table

pytestmark = pytest.mark.long
CAPTIONS = {
    "A red ball rolls along.": "A red circle.",
    "A blue box slides past.": "A blue square.",
    "A green kite flies by.": "A green triangle.",
    "Yellow stripes drift across.": "Yellow stripes.",
}


@pytest.fixture(scope="module", params=[DEFAULT_ENCODER, CPU_ENCODER])
def prepared(request, tmp_path_factory):
    """Each video has one scene. The training labels are shifted by one, so no fit can help."""
    folder, rng = tmp_path_factory.mktemp("encoder"), np.random.default_rng(0)
    (folder / "videos").mkdir()
    settings = {"dataset.features.encoder": request.param}
    for shift, split in enumerate(["val", "train"]):
        labels = np.roll(list(CAPTIONS.values()), shift)
        for number, scene in enumerate(SCENES):
            render(folder / "videos" / f"{split}{number}.mp4", [Event(0, 2, scene)], rng)
        events = {f"{split}{n}": [Event(0, 2, label)] for n, label in enumerate(labels)}
        settings[f"dataset.splits.{split}"] = str(write_table(folder / f"{split}.csv", events))
    summary = prepare_job.prepare(f"{folder}/videos", settings, output=folder, workers=0).summary
    return request.param, folder, summary


def test_a_frames_feature_is_the_librarys_own(prepared):
    import open_clip
    from transformers import AutoModel, AutoProcessor

    encoder, _, summary = prepared
    video, _ = next(Shards.open(prepared[1] / summary["folder"]).records("val"))
    image, _ = next(iter(FrameSampler(video.source, 1)))
    with torch.inference_mode():
        if encoder == DEFAULT_ENCODER:
            model, _, preprocess = open_clip.create_model_and_transforms(*encoder.split("/"))
            own = model.eval().encode_image(preprocess(image)[None])
        else:
            pixels = AutoProcessor.from_pretrained(encoder)(images=image, return_tensors="pt")
            own = AutoModel.from_pretrained(encoder).get_image_features(**pixels).pooler_output
    np.testing.assert_allclose(video.features[0], (own / own.norm())[0], atol=1e-3)


@pytest.mark.parametrize("recipe", ["mccl-demo", "sali4vid-demo"])
def test_each_papers_retrieval_finds_the_caption_of_what_is_shown(prepared, recipe):
    _, folder, summary = prepared
    settings = {"dataset": summary["card"], "prepare.retrieval.k": 1, "init_from": None}
    job = make_job(recipe, folder, settings | {"validation.tuning_share": 0})
    assets = Examples(job.examples).assets
    preparer = get_family(job.recipe.family).preparer(job.recipe.preparation(), assets)
    store, rows = preparer.caption_store(), []
    search = store.search
    store.search = lambda *args, **kwargs: rows.append(search(*args, **kwargs)) or rows[-1]
    for video, events in Shards.open(job.shards).records("val"):
        preparer.stored_inputs(video)
        assert {store.captions[row] for row in rows.pop().ravel()} == {events[0].sentence}
