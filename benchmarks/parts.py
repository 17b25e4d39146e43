"""Whether the papers' parts do their jobs in a trained Sali4Vid or MCCL, on its reporting split.

python benchmarks/parts.py runs/table8/trial-003/model-epoch-N
"""

import argparse
import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from densecue import load
from densecue.data.prepare import prepare_shards
from densecue.data.splits import training_events
from densecue.families.corpus import average_into
from densecue.families.mccl.preparer import Assets, chunk_means
from densecue.families.network import collate
from densecue.families.sali4vid.preparer import segment_starts
from densecue.words import say_the_same

CPU = torch.device("cpu")


def retrieved_rows(model, video) -> list[tuple[tuple[float, float], np.ndarray]]:
    """The span of each segment or chunk in seconds, and the store's rows that it retrieves."""
    prepare = model.bundle.recipe.prepare
    if model.bundle.recipe.family == "mccl":
        frames, chunks = average_into(video.features, prepare.frames), prepare.retrieval.chunks
        queries = chunk_means(frames, chunks)
        rows = model.preparer.caption_store().search(queries, prepare.retrieval.k)
        edges = np.linspace(0, 1, chunks + 1)
    else:
        frames = average_into(video.features, min(len(video.features), prepare.frames))
        rows = model.preparer.stored_inputs(video)["retrieved_rows"]
        edges = np.array([*segment_starts(frames, prepare.retrieval), len(frames)]) / len(frames)
    return list(zip(pairwise(edges * video.duration), rows, strict=True))


def retrieval_hits(model, video, events) -> dict[str, list[float]]:
    """A caption is a hit if it says the same as the true event that fills most of the span."""
    captions, found = model.preparer.caption_store().captions, defaultdict(list)
    spans = retrieved_rows(model, video)
    for (start, end), rows in spans:
        overlaps = [min(end, event.end) - max(start, event.start) for event in events]
        if max(overlaps) > 0:
            truth = events[np.argmax(overlaps)].sentence
            is_hit = {caption: say_the_same(caption, truth) for caption in set(captions)}
            hits = np.array([is_hit[caption] for caption in captions])
            found["retrieved captions that are hits"].append(hits[rows].mean())
            found["hits by chance"].append(hits.mean())
    return {**found, "spans a video": [len(spans)], "true events a video": [len(events)]}


def concept_hits(model, example) -> dict[str, list[float]]:
    """Among as many concepts as the video has: the detector's likeliest, and the commonest."""
    _, (_, by_video) = model.network.enriched_frames(collate([example], CPU))
    rankings = {"detected": by_video[0], "commonest": Assets(model.bundle.assets).concept_priors}
    labels = example["concepts"]
    return {
        f"{name} concepts that are true": [labels[np.argsort(own)[-labels.sum() :]].mean()]
        for name, own in rankings.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="one with all of its paper's parts and prepare.pooling=mean")
    parser.add_argument("--output", type=Path, default=Path("runs"), help="holds the shards")
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)

    model = load(args.model, device="cpu")
    recipe, figures, examples = model.bundle.recipe, defaultdict(list), []
    shards = prepare_shards(recipe.dataset, args.output.resolve())
    for video, published in shards.records(recipe.validation.split):
        events = training_events(published, video.duration)
        example = model.preparer.inputs(video) | model.preparer.targets(video, events)
        examples.append(example | {"seed": np.array(0)})
        found = retrieval_hits(model, video, events)
        if "concepts" in example:
            found |= concept_hits(model, example)
        else:
            found["weight inside events"] = example["saliency"][example["in_event"]]
            found["weight outside events"] = example["saliency"][~example["in_event"]]
        for name, values in found.items():
            figures[name].extend(values)

    for example, other in pairwise([*examples, examples[0]]):
        theirs = {name: other[name] for name in ("retrieved", "segment_count") if name in other}
        for name, own in (("own", example), ("another video's", example | theirs)):
            terms = model.network(collate([own], CPU))
            for term in terms.keys() & {"caption", "agreement"}:
                value = float(terms[term].sum) / terms[term].count
                figures[f"{term} with {name} retrieval"].append(value)
    print(json.dumps({name: round(float(np.mean(v)), 4) for name, v in figures.items()}, indent=1))


if __name__ == "__main__":
    main()
