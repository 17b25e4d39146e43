import json
import re
from functools import partial

import numpy as np
import pytest
import torch

from densecue import Event, InputError, load
from densecue.data.shards import Shards
from densecue.families import load_recipe, stages
from densecue.families.spanwise.preparer import Assets, caption_text, caption_tokens
from densecue.families.spanwise.writer import Prompt
from densecue.inference import evaluation
from densecue.inference.bundle import Bundle
from densecue.jobs.train_job import checked_recipe
from densecue.pretrained import Pretrained
from densecue.training.examples import Examples
from densecue.training.job import Job
from densecue.training.loop import build_network
from densecue.training.preparation import stage_key
from tests.cases import toy_sets
from tests.local import SMALL_DEMO, batch_of, make_job, profiler, saved, train

FOODS = [
    "onion",
    "garlic",
    "carrot",
    "potato",
    "tomato",
    "pepper",
    "chicken",
    "beef",
    "pork",
    "fish",
    "rice",
    "bread",
    "cheese",
    "apple",
    "lemon",
    "mushroom",
    "celery",
    "cabbage",
    "spinach",
    "bacon",
]
NEW_FOODS = ["ginger", "salmon", "broccoli", "tofu", "zucchini", "sausage"]
PLAIN_SPEECH = {"prepare.speech_encoder": None}


def write_spoken(folder):
    """Speech alone. Each video names two foods, and those of `val` occur in no training video."""
    rng, splits, speech = np.random.default_rng(0), {"train": {}, "val": {}}, {}
    for number in range(46):
        one, other = rng.permutation(NEW_FOODS if number < 6 else FOODS)[:2]
        splits["val" if number < 6 else "train"][f"v{number}"] = {
            "duration": 100,
            "timestamps": [[10, 40], [60, 90]],
            "sentences": [f"chop the {one}", f"fry the {other}"],
        }
        text = [f"I cut up my {one}", f"into the pan goes my {other}"]
        speech[f"v{number}"] = {"start": [15, 65], "end": [35, 85], "text": text}
    card = {"splits": {s: f"{s}.json" for s in splits}, "speech": "speech.json", "features": None}
    for name, content in {**splits, "speech": speech}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    (folder / "spoken.yaml").write_text(json.dumps(card))
    return str(folder / "spoken.yaml")


@pytest.fixture(scope="module")
def spoken(tmp_path_factory):
    return write_spoken(tmp_path_factory.mktemp("spoken"))


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    """Tiny random models with real tokenizers: one with an encoder, and one without."""
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, T5Config
    from transformers import AutoModelForSeq2SeqLM as Seq2Seq

    t5 = T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    llama = LlamaConfig(vocab_size=49152, num_hidden_layers=1, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    folders = {}
    for kind, model, tokenizer in [
        ("seq2seq", Seq2Seq.from_config(t5), "google-t5/t5-small"),
        ("causal", AutoModelForCausalLM.from_config(llama), "HuggingFaceTB/SmolLM2-135M"),
    ]:
        model.save_pretrained(folder := tmp_path_factory.mktemp(kind))
        AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
        folders[kind] = str(folder)
    return folders


def demo_job(output, settings=None, name="run", start=None):
    return make_job("spanwise-demo", output, SMALL_DEMO | (settings or {}), name, start)


def prompts_of(network, call):
    """What the writer is shown while `call` runs."""
    shown, embed = [], network.writer._embedded
    network.writer._embedded = lambda prompt: shown.append(prompt) or embed(prompt)
    call()
    del network.writer._embedded
    return shown


@pytest.mark.slow
def test_it_writes_sentences_that_no_training_video_has(spoken, tmp_path):
    settings = {"dataset": spoken, "train.epochs": 5, "train.batch_size": 4, "writer.beams": 2}
    settings |= {"writer.pick_weight": 0, "writer.k": 0, "init_settings.train.epochs": 20}
    job = make_job("spanwise-auto", tmp_path, settings)
    first, last = stages(job.recipe)
    _, localiser = train(Job(first, job.shards, job.examples, tmp_path / "localiser"))
    _, bundle = train(Job(last, job.shards, job.examples, job.folder, localiser))

    before, after = Bundle.open(localiser).weights(), Bundle.open(bundle).weights()
    torch.testing.assert_close({name: after[name] for name in before}, before, atol=0, rtol=0)
    assets = Assets(bundle / "assets")
    assert assets.base.name == "google/flan-t5-small"
    for source in (assets.base, assets.speech_encoder):
        assert re.fullmatch("[0-9a-f]{40}", source.revision)

    records = list(Shards.open(job.shards).records("val"))
    found = evaluation.predict(load(bundle), records)
    right = [e.sentence in {f.sentence for f in found[v.id]} for v, truth in records for e in truth]
    # A model that picks among the training captions gets none.
    assert np.mean(right) > 0.5


@pytest.mark.parametrize("kind", ["seq2seq", "causal"])
def test_padding_changes_neither_the_loss_nor_the_captions(shared_output, bases, kind):
    job = demo_job(shared_output, {"prepare.writer": bases[kind]})
    writer, width = (
        build_network(job).eval().writer,
        Shards.open(job.shards).feature_recipe["width"],
    )
    prompts = [
        Prompt("now the onion goes in", ["peel the pear"], torch.randn(3, width)),
        Prompt("", [], torch.zeros(0, width)),
    ]
    captions = ["chop it", "wash the apple with a brush"]
    with torch.inference_mode():
        alone = sum(writer.loss([p], [c]) for p, c in zip(prompts, captions, strict=True))
        assert writer.loss(prompts, captions).item() == pytest.approx(alone.item(), rel=1e-4)
        for together, prompt in zip(writer.write(prompts), prompts, strict=True):
            (beams,) = writer.write([prompt])
            assert [score for _, score in together] == pytest.approx([s for _, s in beams], 1e-4)


def test_a_causal_writer_is_scored_on_the_caption_alone(shared_output, bases):
    settings = {"prepare.writer": bases["causal"], "writer.feature_tokens": 0}
    writer = build_network(demo_job(shared_output, settings)).writer
    prompt, tokens = (
        Prompt("now the onion goes in", [], torch.zeros(0)),
        writer._target("chop the onion"),
    )
    with torch.inference_mode():
        given = writer._embedded(prompt)
        whole = torch.cat([given, writer.model.get_input_embeddings()(torch.tensor(tokens))])
        logits = writer.model(inputs_embeds=whole[None]).logits[0, len(given) - 1 : -1]
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(tokens), reduction="sum")
        assert writer.loss([prompt], ["chop the onion"]).item() == pytest.approx(expected.item())


@pytest.mark.parametrize("kind", ["seq2seq", "causal"])
def test_with_lora_a_bundle_holds_what_was_trained_and_not_the_base(shared_output, bases, kind):
    settings = {"prepare.writer": bases[kind], "writer.lora_rank": 2, "writer.beams": 1}
    settings |= {"train.epochs": 1, "dataset.generator.val_videos": 2}
    job = demo_job(shared_output, settings, f"lora-{kind}")
    _, bundle = train(job)
    weights = Bundle.open(bundle).weights()
    stored = [name for name in weights if name.startswith("writer.model.")]
    assert stored
    assert all("lora_" in name for name in stored)
    # These start at zero.
    assert any(weights[name].any() for name in stored if "lora_B" in name)
    assert torch.load(job.folder / "checkpoint.pt")["network"].keys() == weights.keys()
    torch.testing.assert_close(load(bundle).network.weights(), weights)


@pytest.mark.parametrize(
    ("kind", "frozen", "trained"),
    [("seq2seq", "encoder.block.0.", "decoder.block.0."), ("causal", "layers.0.", "model.norm.")],
)
def test_a_frozen_part_is_neither_trained_nor_stored(shared_output, bases, kind, frozen, trained):
    def stored(share):
        job = demo_job(shared_output, {"prepare.writer": bases[kind], "writer.frozen_share": share})
        network = build_network(job)
        updated = {p for group in network.parameter_groups(1.0) for p in group["params"]}
        assert updated == {p for p in network.parameters() if p.requires_grad}
        parts = frozen, trained, "lm_head.", "shared.", "embed_tokens."
        return {part for part in parts if any(part in name for name in network.weights())}

    assert stored(0) > {frozen, trained}
    assert stored(1) == {trained}


def test_a_pretrained_tensors_rate_follows_its_size(shared_output, bases):
    writer = build_network(demo_job(shared_output, {"prepare.writer": bases["seq2seq"]})).writer
    small, large, zero, *others = writer.model.parameters()
    with torch.no_grad():
        for parameter, size in [(small, 1), (large, -6), (zero, 0), *((p, 2) for p in others)]:
            parameter.fill_(size)
    rates = {group["params"][0]: group["lr"] for group in writer.parameter_groups(1.0)}
    found = [rates[p] for p in (small, large, zero, others[0], writer.feature_tokens.weight)]
    assert found == pytest.approx([0.5, 3, 0.1, 1, 1], rel=1e-3)


def test_the_default_writer_loads_without_a_warning(caplog):
    from transformers import AutoModelForSeq2SeqLM
    from transformers.utils import logging

    logging.add_handler(caplog.handler)
    try:
        model = Pretrained("google/flan-t5-small").load(AutoModelForSeq2SeqLM)
    finally:
        logging.remove_handler(caplog.handler)
    assert not torch.equal(model.lm_head.weight, model.shared.weight)
    assert "tie" not in caplog.text


def test_a_span_hears_its_own_speech_and_is_shown_no_caption_of_its_own_video(spoken, tmp_path):
    settings = {"dataset": spoken, "writer.k": 99, "writer.speech_words": 96, "writer.jitter": 0}
    settings |= {"writer.words_before": 3, "writer.words_after": 2}
    job = make_job("spanwise-demo", tmp_path, settings | {"writer.retrieval_dropout": 0})
    network, assets = build_network(job), Assets(Examples(job.examples).assets)
    counts = dict(zip(assets.captions, assets.caption_counts, strict=True))
    records = list(Shards.open(job.shards).records("train"))
    shown = iter(prompts_of(network, partial(network, batch_of(job, range(len(records))))))
    for video, events in records:
        only_here = {event.sentence for event in events if counts[event.sentence] == 1}
        first, second = (line.sentence.lower() for line in video.speech)
        for heard in [("", first, "into the"), (" ".join(first.split()[2:]), second, "")]:
            prompt = next(shown)
            assert (prompt.before, prompt.speech, prompt.after) == heard
            assert set(prompt.similar) == counts.keys() - only_here
            assert len(prompt.features) == 0
    assert 1 in counts.values()


@pytest.mark.parametrize(
    ("setting", "part"),
    [
        ("writer.speech_words", "speech"),
        ("writer.k", "similar"),
        ("writer.feature_tokens", "features"),
    ],
)
def test_any_input_may_be_absent(shared_output, setting, part):
    def amounts(settings):
        job = demo_job(shared_output, settings)
        network = build_network(job).eval()
        shown = prompts_of(network, partial(network, batch_of(job, range(8))))
        return {name: sum(len(getattr(p, name)) for p in shown) for name in Prompt._fields[:3]}

    whole = amounts({})
    assert all(whole.values())
    assert amounts({setting: 0}) == whole | {part: 0}


def test_a_trained_model_can_be_given_segments(shared_output, tmp_path):
    job = demo_job(shared_output, {"decoding.min_confidence": 1.0})
    bundle = saved(job, build_network(job).weights(), tmp_path / "model")
    model = load(bundle, settings={"writer.true_segments": True})
    (video, _), *_ = Shards.open(job.shards).records("val")
    caption = partial(model.caption, video.features, video.duration, speech=video.speech)
    segments = [(0.0, 4.0), (1.0, 4.0), (1.0, 4.0)]
    assert [(e.start, e.end) for e in caption(segments=segments)] == segments
    assert caption(segments=[]) == []
    with pytest.raises(InputError, match="needs `segments`"):
        caption()


def test_the_beams_and_the_localiser_vote_on_the_caption(shared_output):
    def chosen(pick_weight):
        network = build_network(demo_job(shared_output, {"writer.pick_weight": pick_weight}))
        beams = [("stir", -1.0), ("chop the red onion", -1.01), ("chop the red onions", -1.02)]
        return network._agreed(Event(0, 1, "wash a plate in the sink", 0.5), beams).sentence

    assert (chosen(0.0), chosen(0.6)) == ("chop the red onion", "wash a plate in the sink")


def test_trials_that_differ_in_the_writer_share_one_localiser(shared_output):
    def key(settings):
        job = make_job("spanwise-auto", shared_output, demo | settings)
        return stage_key(stages(job.recipe)[0], Shards.open(job.shards), shared_output, None)

    demo = {"dataset": "demo", **SMALL_DEMO, **PLAIN_SPEECH, "prepare.writer": None}
    assert key({}) == key({"writer.k": 4, "train.lr": 1e-3}) != key({"loss.boundary_weight": 2})


def test_the_first_stage_is_sized_as_framewise_is(shared_output):
    sized = partial(load_recipe, profile_of=profiler(shared_output))
    demo = {"dataset": "demo", **SMALL_DEMO}
    localiser, framewise = stages(sized("spanwise-auto", demo))[0], sized("framewise-auto", demo)
    assert (localiser.train, localiser.model) == (framewise.train, framewise.model)
    given = stages(sized("spanwise-auto", demo | {"init_settings.train.epochs": 7}))[0]
    assert given.train.epochs == 7


@pytest.mark.parametrize("name", toy_sets.CAPTIONS)
def test_the_default_writer_can_spell_the_captions(tmp_path, name):
    card = toy_sets.write(tmp_path / "toy", toy_sets.CAPTIONS[name])
    job = make_job("spanwise-auto", tmp_path, {"dataset": str(card)})
    assets = Assets(Examples(job.examples).assets)
    assert ("t5" in assets.base.name) == (name == "english")
    for caption in toy_sets.CAPTIONS[name]:
        assert caption_text(assets.tokenizer, caption_tokens(assets.tokenizer, caption)) == caption


def test_a_writer_that_cannot_spell_the_captions_is_refused(tmp_path, bases):
    card = toy_sets.write(tmp_path / "toy", toy_sets.CAPTIONS["hindi"])
    settings = {"dataset": str(card), "prepare.writer": bases["seq2seq"]}
    with pytest.raises(InputError, match=r"cannot spell.*100%.*SmolLM2"):
        checked_recipe("spanwise-auto", settings, tmp_path)


def test_fine_tuning_keeps_the_writer_and_refuses_another_base(shared_output, bases, tmp_path):
    job = demo_job(shared_output, own := {"prepare.writer": bases["seq2seq"]})
    weights = {name: tensor + 1 for name, tensor in build_network(job).weights().items()}
    start = saved(job, weights, tmp_path / "start")
    network = build_network(demo_job(shared_output, own | {"init_from": str(start)}, start=start))
    torch.testing.assert_close(network.weights(), weights)
    assert all(parameter.requires_grad for parameter in network.members.parameters())
    other = SMALL_DEMO | {"prepare.writer": bases["causal"], "init_from": str(start)}
    with pytest.raises(InputError, match=r"init_from was trained with prepare\.writer="):
        checked_recipe("spanwise-demo", other, shared_output)


@pytest.mark.parametrize("change", [{"writer.frozen_share": 1.0}, {"writer.lora_rank": 2}])
def test_fine_tuning_never_drops_part_of_a_trained_writer(shared_output, bases, tmp_path, change):
    job = demo_job(shared_output, own := {"prepare.writer": bases["seq2seq"]})
    start = saved(job, build_network(job).weights(), tmp_path / "start")
    settings = SMALL_DEMO | own | change | {"init_from": str(start)}
    with pytest.raises(InputError, match=f"That model has {next(iter(change))}="):
        checked_recipe("spanwise-demo", settings, shared_output)


def test_a_base_that_is_gone_is_named(tmp_path):
    from transformers import AutoConfig

    with pytest.raises(InputError, match=f"cannot load the model {tmp_path}"):
        Pretrained(str(tmp_path)).load(AutoConfig)


@pytest.mark.parametrize(("rank", "is_used"), [(None, True), (2, False)])
def test_frozen_layers_are_no_choice_beside_lora(rank, is_used):
    recipe = load_recipe("spanwise-demo", {"writer.lora_rank": rank})
    assert ("writer.frozen_share" not in recipe.unused_settings()) == is_used
