"""The network against the benchmarks' plain version, in fp32."""

import pytest
import torch

from benchmarks.plain_mccl import plain_copy
from densecue.families.mccl import decoding, descriptor
from densecue.families.mccl.decoding import chosen_queries, describe_contenders, ranking_scores
from densecue.families.mccl.preparer import END
from densecue.training.loop import build_network
from tests.local import SMALL_DEMO, batch_of, make_job

ROWS = range(6)


@pytest.fixture
def job_and_network(shared_output):
    """With weights moved from their initial values, many of which are 0."""
    job = make_job("mccl-demo", shared_output, {**SMALL_DEMO, "model.queries": 40})
    network = build_network(job).eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return job, network


def test_losses_and_gradients(job_and_network, monkeypatch):
    job, network = job_and_network
    plain, found = plain_copy(network), network(batch_of(job, ROWS))
    # Or the test could compare the fast path with itself.
    monkeypatch.delattr(descriptor.Descriptor, "caption_losses")
    expected = [plain(batch_of(job, [row])) for row in ROWS]
    for name, term in found.items():
        torch.testing.assert_close(
            term.sum, sum(one[name].sum for one in expected), atol=0, rtol=1e-4
        )
    sum(term.sum for terms in [found, *expected] for term in terms.values()).backward()
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-3 * theirs.grad.norm() + 1e-5


@pytest.mark.parametrize("may_end", [False, True])
@torch.inference_mode()
def test_predictions(job_and_network, may_end, monkeypatch):
    monkeypatch.setattr(decoding, "_CPU_CAPTIONS", 50)
    job, network = job_and_network
    localiser, output = network.generator.localisers[-1], network.descriptor.output
    # Where the words are likely, every second query is ruled out by its confidence.
    shift = torch.tensor([9.0, -9.0]).repeat(20)[:, None]
    localiser.confidence.register_forward_hook(lambda _, __, logits: logits + shift)
    output.weight *= 20
    output.bias[END], localiser.counter.bias[4] = (15 if may_end else -100), 100
    plain, described = plain_copy(network), []
    plain.descriptor.advance = None
    network.descriptor.query_gates.register_forward_hook(lambda _, x, y: described.append(len(y)))
    found = network.predict(batch_of(job, ROWS))
    if may_end:
        assert len({len(event.sentence.split()) for events in found for event in events}) > 1
    else:
        assert 12 * len(ROWS) < sum(described) <= 20 * len(ROWS)
    for row, events in zip(ROWS, found, strict=True):
        (expected,) = plain.predict(batch_of(job, [row]))
        assert [e.sentence for e in events] == [e.sentence for e in expected]
        assert [e.end for e in events] == pytest.approx([e.end for e in expected], rel=1e-4)


def test_the_bound_chooses_what_describing_every_query_would():
    torch.manual_seed(0)
    confidence, log_probability = torch.randn(200, 100) - 2, -5 * torch.rand(200, 100)
    words = torch.randint(2, 9, (200, 100, 5)) * (
        torch.arange(5) < torch.randint(1, 6, (200, 100, 1))
    )
    counts, rounds = torch.randint(1, 21, (200,)), []
    counts[0] = 100

    def describe(video, query):
        rounds.append(set(zip(video.tolist(), query.tolist(), strict=True)))
        return words[video, query], log_probability[video, query]

    found, scores = describe_contenders(confidence, counts, describe, max_words=5)
    expected = chosen_queries(ranking_scores(confidence, words, log_probability), counts)
    assert chosen_queries(scores, counts) == expected
    chosen = {(video, query) for video, queries in enumerate(expected) for query in queries}
    assert all(torch.equal(found[place], words[place]) for place in chosen)
    first, second = rounds
    assert chosen & second, "this test needs winners of low confidence"
    assert not first & second
    assert len(first | second) < 0.9 * confidence.numel()
