"""What trials share in the cache, and when preparing needs a GPU."""

import json

import numpy as np
import pytest

from densecue.data.shards import Shards
from densecue.errors import DensecueError
from densecue.families import get_family
from densecue.training.examples import Examples
from densecue.training.preparation import runs_text_encoder
from tests.local import SMALL_DEMO, make_job


def size_of(*folders):
    return sum(file.stat().st_size for f in folders for file in f.rglob("*") if file.is_file())


def card_of_the_papers_shape(folder):
    """Synthetic videos of 100 frames, 768 wide, in scenes of 6 frames."""
    rng, words = np.random.default_rng(0), [f"word{number}" for number in range(50)]
    (folder / "features").mkdir(parents=True)
    (folder / "words.json").write_text(json.dumps({w: [*rng.normal(size=768)] for w in words}))
    for split, count in (("train", 12), ("val", 3)):
        videos = {}
        for name in (f"{split}{number}" for number in range(count)):
            frames = rng.normal(size=(17, 768)).repeat(6, axis=0)[:100].astype(np.float32)
            np.save(folder / "features" / name, frames)
            spans = [[start, start + 10] for start in range(0, 96, 12)]
            sentences = [" ".join(rng.choice(words, 8)) for _ in spans]
            videos[name] = {"duration": 100, "timestamps": spans, "sentences": sentences}
        (folder / f"{split}.json").write_text(json.dumps(videos))
    card = {
        "name": "wide",
        "synthetic": True,
        "splits": {"train": "train.json", "val": "val.json"},
        "features": {"path": "features"},
        "text_encoder": {"kind": "word_vectors", "word_vectors": "words.json"},
    }
    (folder / "card.yaml").write_text(json.dumps(card))
    return str(folder / "card.yaml")


def test_twelve_sali4vid_trials_take_little_more_room_than_one(tmp_path):
    card, sizes = card_of_the_papers_shape(tmp_path / "data"), []
    wide = {"dataset": card, "prepare.frames": 100}
    for trial in range(12):
        searched = {
            "prepare.saliency.alpha": 2.0 + trial,
            "prepare.retrieval.beta": trial / 8,
            "prepare.retrieval.k": [5, 10, 20, 30][trial % 4],
        }
        make_job("sali4vid-demo", tmp_path, wide | searched)
        sizes.append(size_of(*(tmp_path / "cache" / n for n in ("examples", "arrays", "assets"))))
    assert len(list(tmp_path.glob("cache/examples/*/examples.json"))) == 12
    assert sizes[-1] <= 1.3 * sizes[0], sizes


@pytest.mark.parametrize("recipe", ["sali4vid-demo", "mccl-demo", "framewise-demo"])
def test_a_cached_example_is_what_prediction_prepares(shared_output, recipe):
    job = make_job(recipe, shared_output, SMALL_DEMO)
    examples = Examples(job.examples)
    preparer = get_family(job.recipe.family).preparer(job.recipe.preparation(), examples.assets)
    videos = Shards.open(job.shards).records(job.recipe.validation.selection_split)
    for cached, (video, _) in zip(examples.read(examples.validation_rows), videos, strict=True):
        fresh = preparer.inputs(video)
        assert cached.keys() == fresh.keys()
        for name, array in fresh.items():
            np.testing.assert_array_equal(cached[name], array, strict=True)


def test_examples_that_arrive_out_of_order_are_refused(shared_output):
    examples = Examples(make_job("mccl-demo", shared_output, SMALL_DEMO).examples)
    with pytest.raises(DensecueError, match="did not arrive in the order asked"):
        list(examples.decode(examples.read_encoded([0, 1]), [1, 0]))


@pytest.mark.parametrize(
    ("recipe", "kind", "expected"),
    [
        ("sali4vid-demo", "word_vectors", False),
        ("sali4vid-demo", "open_clip", True),
        ("mccl-demo", "aligned", True),
        ("framewise-demo", "open_clip", False),
    ],
)
def test_only_a_pretrained_text_encoder_wants_a_gpu(shared_output, recipe, kind, expected):
    job = make_job(recipe, shared_output, SMALL_DEMO)
    encoder = job.recipe.dataset.text_encoder.model_copy(update={"kind": kind})
    card = job.recipe.dataset.model_copy(update={"text_encoder": encoder})
    changed = job.recipe.model_copy(update={"dataset": card})
    assert runs_text_encoder(changed, Shards.open(job.shards), shared_output) == expected
