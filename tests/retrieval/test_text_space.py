import numpy as np
import pytest
import torch

from densecue import Event, InputError
from densecue.config.card import TextEncoder, load_card
from densecue.data.prepare import prepare_shards
from densecue.families.corpus import TrainingCorpus
from densecue.retrieval import StoreSettings, encoders
from densecue.retrieval.store import unit_length
from densecue.retrieval.text_space import TextSpace, event_mean, fit_ridge
from densecue.schema import Video

CAPTIONS = ["a person opens the door", "chop", "someone pours water into a very tall glass"]


def examples(width):
    features = np.random.default_rng(0).normal(size=(3, width)).astype(np.float32)
    return [(Video("v", 3, features), [Event(i, i + 1, c) for i, c in enumerate(CAPTIONS)])]


def test_ridge_equals_least_squares_on_augmented_data():
    rng = np.random.default_rng(0)
    inputs, outputs = rng.normal(size=(20, 6)), rng.normal(size=(20, 3))
    stacked = np.vstack([inputs, 2 * np.eye(6)]), np.vstack([outputs, np.zeros((6, 3))])
    expected = np.linalg.lstsq(*stacked)[0]
    np.testing.assert_allclose(fit_ridge(inputs, outputs, penalty=4), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("start", "end", "expected"), [(0, 4, 0.5), (3, 7, 2), (4.2, 4.3, 2), (9.9, 10, 4)]
)
def test_an_events_mean_is_over_the_frames_it_touches(start, end, expected):
    video = Video("v", 10, np.arange(5, dtype=np.float16)[:, None])
    assert event_mean(video, Event(start, end, "")).tolist() == [expected]


def test_the_sentence_encoder_knows_meaning_and_ignores_padding(sentence_model):
    encode = encoders.sentence_encoder(sentence_model)
    door, chop, water, similar = encode([*CAPTIONS, "a man opening a door"])
    assert door @ similar > 0.6 > max(door @ chop, door @ water)
    np.testing.assert_allclose(encode(["chop"])[0], chop, atol=1e-5)


@pytest.mark.slow
def test_aligned_retrieval_finds_related_captions_on_charades(real_data, tmp_path, sentence_model):
    settings = {"root": str(real_data / "charades"), "text_encoder.sentence_model": sentence_model}
    card = load_card("charades", settings)
    shards = prepare_shards(card, tmp_path)
    store = TrainingCorpus(card, shards, tmp_path).store(StoreSettings())
    assert len(store) == 1775
    pairs = [(event_mean(v, e), e.sentence) for v, events in shards.records("val") for e in events]
    encode = encoders.sentence_encoder(sentence_model)
    known, true = encode(store.captions), encode([sentence for _, sentence in pairs])
    known, true = known - known.mean(axis=0), unit_length(true - known.mean(axis=0))

    def closeness(rows):
        return (unit_length(known[rows].mean(axis=1)) * true).sum(axis=1).mean()

    found = store.search(np.stack([frame for frame, _ in pairs]), 10)
    assert closeness(found) > 0.13
    assert closeness(np.random.default_rng(0).permutation(found)) < 0.05


@pytest.fixture(scope="module")
def random_clip(tmp_path_factory):
    """The real ViT-B/32 architecture and tokenizer, with random weights saved as a checkpoint."""
    import open_clip

    torch.manual_seed(0)
    model = open_clip.create_model("ViT-B-32-quickgelu").eval()
    path = tmp_path_factory.mktemp("clip") / "random.pt"
    torch.save(model.state_dict(), path)
    with torch.inference_mode():
        expected = model.encode_text(open_clip.tokenize(CAPTIONS), normalize=True).numpy()
    yield (
        TextEncoder(kind="open_clip", clip_model="ViT-B-32-quickgelu", clip_weights=str(path)),
        expected,
    )
    path.unlink()


@pytest.mark.slow
def test_open_clip_embeddings_are_the_text_towers(random_clip, tmp_path):
    settings, expected = random_clip
    ((video, events),) = examples(512)
    TextSpace.fit(settings, [(video, events[:2])], tmp_path).save(tmp_path)
    space = TextSpace.load(tmp_path)
    np.testing.assert_allclose(space.embed(CAPTIONS), expected, atol=1e-3)
    assert not space.centre.any()


@pytest.mark.slow
def test_a_text_tower_of_another_width_is_refused(random_clip, tmp_path):
    with pytest.raises(InputError, match="512 wide, but the features are 768 wide"):
        TextSpace.fit(random_clip[0], examples(768), tmp_path)


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        ("ViT-L-14", "openai", "clip_model=ViT-L-14-quickgelu"),
        ("ViT-L-14-quickgelu", "opnai", "neither a file nor one of the tags"),
    ],
)
def test_wrong_clip_names_fail_before_any_download(model, weights, message):
    with pytest.raises(InputError, match=message):
        encoders.open_clip_encoder(model, weights)
