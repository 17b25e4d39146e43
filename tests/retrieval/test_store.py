import json

import faiss
import numpy as np
import pytest

from densecue import InputError
from densecue.config.card import load_card
from densecue.data.prepare import locate, prepare_shards
from densecue.families.corpus import TrainingCorpus
from densecue.retrieval import StoreSettings
from densecue.retrieval.store import CaptionStore

RNG = np.random.default_rng(0)
EMBEDDINGS = RNG.normal(size=(300, 24)) * RNG.uniform(0.1, 9, (300, 1))
OWNERS = [f"video{row % 40}" for row in range(300)]
CENTRE = RNG.normal(size=24)
QUERIES = RNG.normal(size=(30, 24))


@pytest.fixture
def store():
    return CaptionStore([f"caption {row}" for row in range(300)], OWNERS, EMBEDDINGS, CENTRE)


def cosines(vectors):
    queries = QUERIES - CENTRE
    return queries @ vectors.T / np.outer(*(np.linalg.norm(v, axis=1) for v in (queries, vectors)))


@pytest.mark.parametrize("k", [1, 10, 1000])
@pytest.mark.parametrize("exclude", [None, "video3", "a stranger"])
def test_faiss_finds_what_numpy_finds(store, k, exclude):
    np.testing.assert_allclose(cosines(store.embeddings), cosines(EMBEDDINGS), atol=1e-3)
    allowed = np.array([row for row, owner in enumerate(OWNERS) if owner != exclude])
    expected = allowed[np.argsort(-cosines(store.embeddings)[:, allowed], axis=1)[:, :k]]
    np.testing.assert_array_equal(store.search(QUERIES, k, exclude), expected)
    means = store.embeddings[expected].mean(axis=1)
    np.testing.assert_allclose(store.retrieve(QUERIES, k, exclude), means, atol=1e-6)


def test_a_search_leaves_faisss_global_options_as_they_were(store, monkeypatch):
    monkeypatch.setattr(faiss.cvar, "distance_compute_blas_threshold", 77)
    store.search(QUERIES, 1)
    assert faiss.cvar.distance_compute_blas_threshold == 77


def test_a_saved_store_finds_the_same(store, tmp_path):
    store.save(tmp_path)
    loaded = CaptionStore.load(tmp_path)
    assert loaded.captions == store.captions
    np.testing.assert_array_equal(
        loaded.retrieve(QUERIES, 5, "video1"), store.retrieve(QUERIES, 5, "video1")
    )


def test_a_store_of_one_videos_captions_cannot_serve_it():
    store = CaptionStore(["a"], ["only"], EMBEDDINGS[:1], CENTRE)
    with pytest.raises(InputError, match="exclude_own_captions"):
        store.search(QUERIES, 1, "only")


@pytest.fixture
def demo(shared_output):
    card = locate(load_card("demo"), shared_output)
    shards = prepare_shards(card, shared_output)
    return card, TrainingCorpus(card, shards, shared_output / "cache")


def test_the_default_store_holds_each_training_caption(demo):
    card, corpus = demo
    train = json.loads(card.path("train.json").read_text())
    captions = [sentence for entry in train.values() for sentence in entry["sentences"]]
    assert corpus.store(StoreSettings()).captions == captions
    halves = [corpus.store(StoreSettings(fraction=0.5, seed=seed)).captions for seed in (0, 0, 1)]
    assert len(halves[0]) == round(len(captions) / 2)
    assert halves[0] == halves[1] != halves[2]


def test_an_outside_file_is_read_again_when_it_changes(demo, tmp_path):
    path = tmp_path / "captions.txt"
    for lines in (["chop an onion", "fry a lemon"], ["wash an apple"]):
        path.write_text("\n".join(lines))
        assert demo[1].store(StoreSettings(captions=str(path))).captions == lines


def test_captions_of_held_out_videos_never_enter_a_store(demo, tmp_path):
    card, corpus = demo
    outside = {"x": {"timestamps": [[0, 1]], "sentences": ["boil a pepper"]}}
    (tmp_path / "all.json").write_text(
        json.dumps(json.loads(card.path("val.json").read_text()) | outside)
    )
    store = corpus.store(StoreSettings(captions=str(tmp_path / "all.json")))
    assert store.captions == ["boil a pepper"]


def test_ready_embeddings(demo, tmp_path):
    np.save(tmp_path / "ready.npy", 3 * np.eye(64)[:5])
    store = demo[1].store(StoreSettings(embeddings=str(tmp_path / "ready.npy")))
    assert store.search(np.eye(64)[[3, 1]], 1).tolist() == [[3], [1]]
    np.save(tmp_path / "ready.npy", np.eye(5))
    with pytest.raises(InputError, match="5 wide, but the features are 64 wide"):
        demo[1].store(StoreSettings(embeddings=str(tmp_path / "ready.npy")))
