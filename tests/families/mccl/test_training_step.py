"""What a GPU needs of the training step, counted on a CPU."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from densecue.families import layers
from densecue.families.network import collate
from densecue.training.examples import Examples
from densecue.training.loop import build_network
from tests.families.waits import step_waits
from tests.local import CPU, SMALL_DEMO, batch_of, make_job

STRUCTURES = {
    "paper": {},
    "every addition": {
        "model.two_stage": True,
        "model.span_features": True,
        "model.caption_queries": True,
        "loss.overlap_weight": 0.5,
        "loss.counter": "softened",
        "loss.matching": "semantic",
    },
    "one matching": {"loss.matching": "location"},
    "too few queries": {"model.queries": 1, "model.max_events": 1},
    "true segments": {"model.true_segments": True, "model.span_features": True},
}
DROPOUT = {"model.dropout": 0.1, "model.descriptor_dropout": 0.5, "model.feature_dropout": 0.3}


def demo_job(output, structure, settings=None):
    return make_job("mccl-demo", output, SMALL_DEMO | STRUCTURES[structure] | (settings or {}))


def moved_network(job):
    """With weights moved from their initial values, many of which are 0."""
    network = build_network(job)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def differentiate(network, batch):
    network.zero_grad()
    counts, terms = network.loss_counts(batch), network(batch)
    trained = {name: term for name, term in terms.items() if term.sum.requires_grad}
    sum(term.sum * (term.weight / counts[name]) for name, term in trained.items()).backward()
    return terms


def assert_same_step(network, expected_network, batch):
    terms, expected = differentiate(network, batch), differentiate(expected_network, batch)
    assert terms.keys() == expected.keys()
    for name, term in expected.items():
        torch.testing.assert_close(terms[name].sum, term.sum)
    for ours, theirs in zip(network.parameters(), expected_network.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm() + 1e-6
    return terms


@pytest.mark.parametrize("bucketed", [False, True])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_step_waits_only_for_the_matchings_costs(shared_output, monkeypatch, structure, bucketed):
    # A GPU takes torch's own, where a CPU draws the mask on the host.
    monkeypatch.setattr(layers, "dropout", torch.nn.functional.dropout)
    job = demo_job(shared_output, structure, DROPOUT)
    network = build_network(job)
    if bucketed:
        network.compile_step(lambda half: half)
    waits = step_waits(network, job.recipe.train, [batch_of(job, range(4))])
    assert len(waits) == (structure != "true segments"), waits
    assert all("loss.py" in wait.place for wait in waits)


def test_a_diverged_step_reaches_the_loops_check_of_the_loss(shared_output):
    job = demo_job(shared_output, "paper")
    network = build_network(job)
    network.generator.queries.data.fill_(torch.nan)
    terms = differentiate(network, batch_of(job, range(2)))
    assert terms["caption"].sum.isnan()
    assert terms["giou"].sum.isnan()


class OperatorCalls(TorchDispatchMode):
    """Counts ATen operators as they reach a backend, forward and backward, but not views."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += not func.is_view
        return func(*args, **(kwargs or {}))


def with_youcook2s_events(examples):
    """30 events in 4 videos. The captions have 3 to 17 words, 10 on average, and then END."""
    lengths = np.split(np.arange(30) * 7 % 15 + 4, [7, 19, 23])
    for seed, (example, own) in enumerate(zip(examples, lengths, strict=True)):
        rows = np.arange(len(own)) % len(example["spans"])
        yield {
            **example,
            "seed": np.array(seed),
            "event_count": np.array(len(own)),
            "spans": example["spans"][rows],
            "caption_embeddings": example["caption_embeddings"][rows],
            "words": 2 * (np.arange(own.max()) < own[:, None] - 1),
            "caption_lengths": own,
        }


def test_a_step_of_youcook2s_recipe_makes_at_most_2500_operator_calls(shared_output):
    narrow = {"model.width": 64, "model.feedforward": 16, "model.descriptor_width": 16}
    job = make_job("mccl-youcook2", shared_output, {"dataset": "demo", **SMALL_DEMO, **narrow})
    batch = collate(list(with_youcook2s_events(Examples(job.examples).read(range(4)))), CPU)
    network = build_network(job).train()
    with OperatorCalls() as calls:
        differentiate(network, batch)
    # Fewer would mean that the backward pass went uncounted.
    assert 1500 < calls.count <= 2500


@pytest.mark.parametrize("structure", STRUCTURES)
def test_buckets_give_unlike_batches_one_shape_and_change_no_result(shared_output, structure):
    job, shapes = demo_job(shared_output, structure), set()
    plain = moved_network(job)
    bucketed = copy.deepcopy(plain)

    def recorded(half, *inputs):
        # The host has already packed these two, and neither half reads them.
        read = {k: inputs[-1][k] for k in sorted(inputs[-1].keys() - {"words", "caption_lengths"})}
        shapes.add(tuple(getattr(x, "shape", x) for x in tree_leaves((inputs[:-1], read))))
        return half(*inputs[:-1], read)

    bucketed.compile_step(lambda half: partial(recorded, half))
    batches = [batch_of(job, range(first, first + 2)) for first in range(0, 8, 2)]
    assert len({batch["words"].shape for batch in batches}) > 1
    for batch in batches:
        assert_same_step(bucketed, plain, batch)
    assert len(shapes) == 2


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["paper", "every addition"])
def test_the_step_compiles_to_one_graph_on_each_side_of_the_matching(shared_output, structure):
    # Tracing takes long for each word.
    job, graphs, runs = demo_job(shared_output, structure, {"prepare.max_words": 2}), [], []
    plain = moved_network(job)
    compiled = copy.deepcopy(plain)

    def backend(graph, _):
        def run(*inputs):
            runs.append((inputs, graph(*inputs)))
            return runs[-1][1]

        graphs.append(graph)
        return run

    torch.compiler.reset()
    compiled.compile_step(partial(torch.compile, backend=backend, fullgraph=True))
    for first in range(0, 8, 2):
        runs.clear()
        terms = assert_same_step(compiled, plain, batch_of(job, range(first, first + 2)))
        # From the weights to the terms, nothing with a gradient is computed outside the graphs.
        (first_inputs, first_outputs), (second_inputs, second_outputs) = runs
        known = {id(x) for x in (*compiled.parameters(), *first_outputs, *second_outputs)}
        used = (*first_inputs, *second_inputs, *(term.sum for term in terms.values()))
        assert {id(x) for x in used if getattr(x, "requires_grad", False)} <= known
    assert len(graphs) == 2
