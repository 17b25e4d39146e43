import numpy as np
import pytest
import torch
from torch import nn

from densecue.errors import InputError
from densecue.families.network import collate
from densecue.families.sali4vid.encoder import TemporalEncoder, attention_diagnostics
from densecue.families.sali4vid.settings import Model, Transformer
from densecue.schema import Event, Video
from densecue.training.loop import build_network
from densecue.training.step import Stepper
from tests.families.sali4vid.small import (
    TRAINING_ROWS,
    mean_loss,
    preparer_of,
    small_job,
    small_network,
)
from tests.local import CPU, batch_of, saved


def test_the_temporal_encoder_is_a_pre_norm_transformer():
    torch.manual_seed(0)
    size = Transformer(layers=1, heads=2, width=8, mlp_width=12)
    ours = TemporalEncoder(Model(temporal=size), frames=5, feature_width=8).eval()
    block = ours.blocks[0]
    theirs = nn.TransformerEncoderLayer(8, 2, 12, 0.0, "gelu", batch_first=True, norm_first=True)
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = block.qkv.parameters()
    theirs.self_attn.out_proj = block.attention_out
    theirs.linear1, theirs.linear2 = block.mlp_in, block.mlp_out
    frames, visible = torch.randn(2, 5, 8), torch.arange(5) < torch.tensor([[5], [3]])
    states = frames + ours.positions

    expected = ours.norm(theirs(states, src_key_padding_mask=~visible))
    torch.testing.assert_close(ours(frames, visible), expected)
    _, attention = theirs.self_attn(*[theirs.norm1(states)] * 3, key_padding_mask=~visible)
    torch.testing.assert_close(ours.last_attention(frames, visible).mean(1), attention)


def test_the_caption_loss_is_stock_t5s_over_weighted_video_retrieval_and_speech(output):
    job, network = small_network(output, {"model.temporal.width": 32})
    batch = batch_of(job, [0])
    video = network.temporal(batch["frames"], torch.ones(batch["frames"].shape[:2], dtype=bool))
    memory = [
        network.video_to_text(video * batch["saliency"][..., None]),
        network.retrieval_to_text(batch["retrieved"]),
        network.t5.encoder(batch["speech"]).last_hidden_state,
    ]
    stock = network.t5(
        encoder_outputs=(torch.cat(memory, 1),),
        decoder_input_ids=torch.tensor([[0, *batch["target"][0, :-1]]]),
    )
    log_p = stock.logits[0].log_softmax(-1)
    expected = -0.9 * log_p.gather(1, batch["target"].T).sum() - 0.1 * log_p.mean(1).sum()
    term = network(batch)["caption"]
    torch.testing.assert_close(term.sum, expected)
    assert term.count == len(log_p)


@pytest.mark.parametrize("mask_padding", [True, False])
def test_a_video_does_not_depend_on_its_batch(output, mask_padding):
    settings = {"model.mask_padding": mask_padding, "model.decoding.min_events": 1}
    job, network = small_network(output, settings | {"model.decoding.max_tokens": 8})
    rows = TRAINING_ROWS[:8]
    batch, alone = batch_of(job, rows), [batch_of(job, [row]) for row in rows]
    assert 0 < (batch["speech_length"] > 1).sum() < len(rows)
    assert batch["frame_count"].min() < batch["frame_count"].max()

    for measure in (network, network.diagnostics):
        parts = [measure(one) for one in alone]
        for name, term in measure(batch).items():
            torch.testing.assert_close(term.sum, sum(part[name].sum for part in parts))
            assert term.count == sum(part[name].count for part in parts) > 0
    together = network.eval().predict(batch)
    assert any(together)
    assert together == [network.predict(one)[0] for one in alone]


def test_saliency_acts_in_training_only(output):
    job, network = small_network(output)
    batch = batch_of(job, TRAINING_ROWS)
    unweighted = batch | {"saliency": torch.ones_like(batch["saliency"])}
    assert mean_loss(network, batch) != pytest.approx(mean_loss(network, unweighted))
    expected = mean_loss(network, unweighted)
    assert mean_loss(network.eval(), batch) == pytest.approx(expected)


def test_denoising_sees_the_video_and_follows_the_seed(output):
    job, network = small_network(output)
    batch = batch_of(job, TRAINING_ROWS)

    def denoising(**changes):
        return network(batch | changes)["denoising"].sum.item()

    assert denoising() == denoising()
    assert denoising(seed=batch["seed"] + 1) != denoising()
    assert denoising(frames=-batch["frames"]) != denoising()


@pytest.mark.parametrize("frames", [1, 2, 500])
def test_a_still_and_silent_video_of_any_length_trains(output, frames):
    job, network = small_network(output)
    preparer, video = preparer_of(job), Video("still", 9.0, np.ones((frames, 64), np.float16))
    example = preparer.inputs(video) | preparer.targets(video, [Event(1, 5, "chop the onion")])
    terms = network(collate([example | {"seed": np.array(0)}], CPU))
    assert (terms["denoising"].sum, terms["denoising"].count) == (0, 0)
    terms["caption"].sum.backward()
    assert all(p.grad.isfinite().all() for p in network.temporal.parameters())


def test_one_factor_brings_the_time_tokens_to_the_text_tokens_norm(output):
    _, network = small_network(output)
    table = network.t5.shared.weight.data
    table[-20:] *= torch.linspace(2, 9, 20)[:, None]
    text, times = table[:-20].clone(), table[-20:].clone()
    network.after_step()
    factor = text.norm(dim=1).mean() / times.norm(dim=1).mean()
    torch.testing.assert_close(network.t5.lm_head.weight, torch.cat([text, times * factor]))


def test_new_parameters_have_their_own_rate_and_frozen_ones_none(output):
    settings = {"train.lr": 1e-3, "model.retrieval_lr": 0.1, "model.freeze_speech_encoder": True}
    job, network = small_network(output, settings)
    before = {name: tensor.clone() for name, tensor in network.weights().items()}
    stepper = Stepper(network, job.recipe.train, CPU)
    stepper.backward([batch_of(job, TRAINING_ROWS)])
    stepper.update(1.0)
    moved = {name: (now - before[name]).abs().max() for name, now in network.weights().items()}
    # Adam's first step is as long as the rate.
    assert moved["retrieval_to_text.weight"] == pytest.approx(0.1, rel=0.01)
    assert moved["temporal.positions"] == pytest.approx(1e-3, rel=0.01)
    assert {float(step) for name, step in moved.items() if name.startswith("t5.encoder")} == {0}


def test_stage_two_may_lack_only_its_new_parameters(output, tmp_path):
    job, first = small_network(output, {"prepare.retrieval.enabled": False, "train.seed": 1})
    weights = first.weights()
    second = build_network(small_job(output, start=saved(job, weights, tmp_path / "whole")))
    assert all(torch.equal(second.weights()[name], weights[name]) for name in weights)
    del weights["temporal.positions"]
    with pytest.raises(InputError, match=r"temporal\.positions is missing"):
        build_network(small_job(output, start=saved(job, weights, tmp_path / "part")))


def test_attention_diagnostics_match_values_worked_out_separately():
    # Four real frames each attend as this row does. What the padding frame attends to is ignored.
    attention = torch.tensor([[0.4, 0.3, 0.2, 0.1, 0.0]] * 4 + [[0.0, 0.0, 0.0, 1.0, 0.0]])
    real = torch.tensor([[1, 1, 1, 1, 0]] * 2, dtype=torch.bool)
    in_event = torch.tensor([[1, 1, 0, 0, 0], [1, 1, 1, 1, 0]], dtype=torch.bool)
    terms = attention_diagnostics(attention.expand(2, 3, 5, 5), real, in_event)
    assert {name: (term.sum.item(), term.count) for name, term in terms.items()} == {
        "attention_inside": (pytest.approx(1.4 + 1.0), 2),
        "attention_outside": (pytest.approx(0.6), 1),
        "attention_top_tenth_iou": (pytest.approx(1 / 2 + 1 / 4), 2),
    }
