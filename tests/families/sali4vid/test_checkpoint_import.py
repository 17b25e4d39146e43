"""The checkpoints here are built in Vid2Seq's layout. None is a released file."""

import argparse
import fractions

import pytest
import torch
from torch import nn
from transformers import PreTrainedTokenizerFast, T5Config, T5ForConditionalGeneration

import densecue
from densecue.cli import main
from densecue.errors import InputError
from densecue.families.sali4vid.vocabulary import fit_word_tokenizer
from densecue.training.loop import build_network
from tests.end_to_end.commands import as_arguments
from tests.families.sali4vid.small import small_job, small_network
from tests.local import batch_of, densecue_json

SETTINGS = {
    "model.mask_padding": False,
    "model.temporal.layers": 2,
    "prepare.text.scratch.width": 32,
}
LAYER_NAMES = {
    "self_attn.in_proj_": "attn.qkv.",
    "self_attn.out_proj": "attn.proj",
    "linear1": "mlp.fc1",
    "linear2": "mlp.fc2",
}


class Vid2Seq(nn.Module):
    """A stand-in made of torch's and transformers' own modules."""

    def __init__(self, tokens):
        super().__init__()
        config = T5Config(
            vocab_size=tokens, d_model=32, d_kv=8, d_ff=128, num_layers=2, num_heads=4
        )
        self.t5_model = T5ForConditionalGeneration(config)
        self.proj_v2t = nn.Linear(64, 32)
        self.visual_encoder = visual = nn.Module()
        visual.pos_embed = nn.Parameter(torch.randn(1, 32, 64))
        visual.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    64, 4, 128, 0.0, "gelu", batch_first=True, norm_first=True
                )
                for _ in range(2)
            )
        )
        visual.norm = nn.LayerNorm(64)
        for parameter in visual.parameters():
            nn.init.normal_(parameter, std=0.3)

    def forward(self, frames, speech, target):
        visual = self.visual_encoder
        padded = nn.functional.pad(frames, (0, 0, 0, 32 - frames.shape[1]))
        video = self.proj_v2t(visual.norm(visual.blocks(padded + visual.pos_embed)))
        memory = torch.cat([video, self.t5_model.encoder(speech).last_hidden_state], dim=1)
        shifted = torch.tensor([[0, *target[0, :-1]]])
        logits = self.t5_model(encoder_outputs=(memory,), decoder_input_ids=shifted).logits
        return nn.functional.cross_entropy(logits[0], target[0], label_smoothing=0.1)

    def checkpoint(self):
        weights = {}
        for name, tensor in self.state_dict().items():
            for torch_name, released in LAYER_NAMES.items():
                name = name.replace(torch_name, released)
            weights[name] = tensor
        optimizer = torch.optim.Adam(self.parameters()).state_dict()
        return {
            "model": weights,
            "optimizer": optimizer,
            "epoch": 9,
            "args": argparse.Namespace(a=1),
        }


@pytest.fixture(scope="module")
def source(output):
    return Vid2Seq(small_network(output, SETTINGS)[1].t5.config.vocab_size).eval()


def imported(output, path, content, settings=None):
    torch.save(content, path)
    job = small_job(output, SETTINGS | (settings or {}), start=path)
    return job, build_network(job).eval()


def test_an_imported_model_computes_what_its_source_does(output, tmp_path, source):
    plain = {"prepare.retrieval.enabled": False}
    job, network = imported(output, tmp_path / "v.pth", source.checkpoint(), plain)
    batches = [batch_of(job, [row]) for row in range(6)]
    assert min(batch["frame_count"] for batch in batches) < 32
    for batch in batches:
        term = network(batch)["caption"]
        expected = source(batch["frames"], batch["speech"], batch["target"])
        torch.testing.assert_close(term.sum / term.count, expected)


def test_stage_two_can_start_from_a_checkpoint(output, tmp_path, source):
    _, network = imported(output, tmp_path / "v.pth", source.checkpoint())
    assert torch.equal(network.t5.lm_head.weight, source.t5_model.shared.weight)
    assert network.retrieval_to_text is not None


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("visual_encoder.cls_token", torch.zeros(1), "cls_token is not a weight of Vid2Seq"),
        ("visual_encoder.blocks.2.norm1.bias", torch.zeros(64), "not part of the model"),
        ("visual_encoder.norm.bias", None, "norm.bias is missing"),
        ("visual_encoder.norm.bias", torch.full([64], torch.nan), "holds NaN"),
        ("visual_encoder.pos_embed", torch.zeros(1, 100, 64), r"shape \(1, 100, 64\)"),
        ("t5_model.lm_head.weight", torch.zeros(3, 32), "lm_head.weight differs"),
    ],
)
def test_every_key_is_accounted_for(output, tmp_path, source, name, value, message):
    changed = source.checkpoint()["model"] | {name: value}
    content = {"model": {key: tensor for key, tensor in changed.items() if tensor is not None}}
    with pytest.raises(InputError, match=message):
        imported(output, tmp_path / "v.pth", content)


def test_other_objects_are_not_unpickled(output, tmp_path, source):
    content = source.checkpoint() | {"args": argparse.Namespace(share=fractions.Fraction(1, 3))}
    with pytest.raises(InputError, match=r"it holds a fractions\.Fraction"):
        imported(output, tmp_path / "v.pth", content)


def test_other_files_are_refused(output, tmp_path, source):
    path = tmp_path / "v.pth"
    with pytest.raises(InputError, match="no `model` entry"):
        imported(output, path, source.checkpoint()["model"])
    for damaged in (path.read_bytes()[:1000], b"", b"<html>Not found</html>"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"cannot (read|import) .*v\.pth"):
            build_network(small_job(output, SETTINGS, start=path))


def test_masked_padding_is_refused(output, tmp_path, source):
    with pytest.raises(InputError, match=r"set model\.mask_padding=false"):
        imported(output, tmp_path / "v.pth", source.checkpoint(), {"model.mask_padding": True})


def test_the_import_command_gives_a_model_that_captions(tmp_path, capsys):
    words = fit_word_tokenizer(["stir the soup ."])
    t5 = T5Config(vocab_size=words.get_vocab_size(), d_model=32, d_kv=8, num_heads=4, d_ff=128)
    t5.num_layers = t5.num_decoder_layers = 2
    t5.save_pretrained(tmp_path / "t5")
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path / "t5")
    source = Vid2Seq(words.get_vocab_size() + 100)
    torch.save(source.checkpoint(), tmp_path / "released.pth")
    settings = {"prepare.text.t5": str(tmp_path / "t5"), "dataset.features.width": 64}
    settings |= {"prepare.frames": 32, "model.decoding.max_tokens": 12}
    settings |= {"model.temporal": {"layers": 2, "heads": 4, "width": 64, "mlp_width": 128}}
    command = ["import", tmp_path / "released.pth", *as_arguments(settings), "--to", tmp_path / "m"]
    result = densecue_json(capsys, *command)
    assert (result["features"]["fps"], result["features"]["trained_with_speech"]) == (1, True)

    model = densecue.load(result["bundle"])
    assert torch.equal(model.network.t5.shared.weight, source.t5_model.shared.weight)
    events = model.caption(torch.randn(20, 64), speech=[densecue.Event(1, 2, "stir the soup")])
    assert all(0 <= event.start <= event.end <= 20 for event in events)
    assert main(list(map(str, command))) == 2
    assert "exists already" in capsys.readouterr().err
