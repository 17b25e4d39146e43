"""With the real t5-small, and with small T5s saved to a folder."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

from densecue.errors import InputError
from densecue.families.sali4vid.preparer import Assets
from densecue.families.sali4vid.vocabulary import EOS, PAD, UNKNOWN
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.training.examples import Examples
from tests.families.sali4vid.small import small_job, small_network
from tests.local import train

T5_SMALL = "google-t5/t5-small"


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(T5_SMALL)


def save_t5(folder, tokenizer, own_output_layer=False):
    config = T5Config(
        d_model=8,
        d_kv=4,
        d_ff=8,
        num_layers=1,
        num_heads=2,
        tie_word_embeddings=not own_output_layer,
    )
    t5 = T5ForConditionalGeneration(config)
    if own_output_layer:
        t5.lm_head.weight = torch.nn.Parameter(torch.randn(32128, 8))
    t5.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return t5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["full", "training"])
def test_the_real_t5_keeps_its_tokens_and_its_predictions(output, tokenizer, kind):
    text = {"t5": T5_SMALL, "vocabulary": kind, "time_bins": 100}
    job, network = small_network(output, {"prepare.text": text})
    vocabulary = Assets(Examples(job.examples).assets).vocabulary
    assert len(vocabulary) == 32_200 if kind == "full" else len(vocabulary) < 300
    sentence = "Chop the onion with a knife."
    own, original = vocabulary.encode(sentence), tokenizer(sentence).input_ids[:-1]
    assert [vocabulary.kept[token] for token in own] == original
    assert vocabulary.decode(own) == "chop the onion with a knife"
    assert not {PAD, EOS, *vocabulary.sentinels} & {*vocabulary.encode("a </s> <pad> <extra_id_0>")}
    assert (UNKNOWN in vocabulary.encode("Parliament")) == (kind == "training")

    def logits(t5, tokens):
        return t5.eval()(torch.tensor([tokens]), decoder_input_ids=torch.tensor([tokens])).logits

    expected = logits(T5ForConditionalGeneration.from_pretrained(T5_SMALL), original)
    found = logits(network.t5, own)[..., :-100]
    torch.testing.assert_close(found, expected[..., vocabulary.kept], atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("own_output_layer", [False, True])
def test_a_bundle_needs_nothing_of_the_t5_it_came_from(
    output, tmp_path, tokenizer, own_output_layer
):
    source = save_t5(tmp_path / "t5", tokenizer, own_output_layer)
    settings = {"prepare.text.t5": str(tmp_path / "t5"), "model.decoding.max_tokens": 4}
    _, bundle = train(small_job(output, settings | {"train.lr": 1e-9}, name=tmp_path.name))
    shutil.rmtree(tmp_path / "t5")
    t5 = Captioner(Bundle.open(bundle), "cpu").network.t5
    assert t5.config.scale_decoder_outputs != own_output_layer
    torch.testing.assert_close(t5.lm_head.weight[:32100], source.lm_head.weight[:32100])
    torch.testing.assert_close(t5.shared.weight[:32100], source.shared.weight[:32100])


def test_an_incomplete_t5_folder_is_refused(output, tmp_path, tokenizer):
    settings = {"prepare.text.t5": str(tmp_path)}
    with pytest.raises(InputError, match=r"cannot load prepare\.text\.t5"):
        small_job(output, settings)

    save_t5(tmp_path, tokenizer)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["decoder.final_layer_norm.weight"]
    save_file(weights, tmp_path / "partial")
    (tmp_path / "partial").replace(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks 1 of T5's weights"):
        small_network(output, settings)

    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        small_job(output, settings)
