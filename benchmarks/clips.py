"""Measure on MSR-VTT's 1,000 test clips. The last 200 by id are for reporting alone.

python benchmarks/clips.py prepare CLIPS     extracts with SigLIP 2, and gives text-to-video recall
python benchmarks/clips.py write CLIPS RECIPE [KEY=VALUE ...] [--train-clips N]
python benchmarks/clips.py score CLIPS DRAFTS.json

CLIPS holds MSRVTT_JSFUSION_test.csv and the videos in test_1k_compress. Each clip is one true
segment with one caption. Training runs on one thread, without Ray.
"""

import argparse
import csv
import json
import resource
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import torch
from quality import train

from densecue import Event, load
from densecue.config.card import load_card
from densecue.config.catalog import parse_overrides
from densecue.data.prepare import prepare_shards
from densecue.data.profile import NewSentences, Profile, training_labels
from densecue.data.tuning import hold_out
from densecue.families import load_recipe
from densecue.families.consensus import Prior, consensus
from densecue.families.network import collate
from densecue.files import write_json
from densecue.formats.predictions import read_predictions, write_predictions
from densecue.inference import evaluation
from densecue.inference.captioner import Captioner
from densecue.jobs import prepare_job
from densecue.metrics import Scorer
from densecue.retrieval.encoders import siglip_encoder
from densecue.retrieval.store import unit_length
from densecue.schema import Video

ENCODER, FPS, REPORTED = "google/siglip2-base-patch16-224", 0.2, 200


def true_events(clips: Path) -> dict[str, Event]:
    with (clips / "MSRVTT_JSFUSION_test.csv").open(encoding="utf-8") as file:
        captions = {row["video_id"]: row["sentence"] for row in csv.DictReader(file)}
    events = {}
    for id_ in sorted(captions):
        with av.open(clips / "test_1k_compress" / f"{id_}.mp4") as container:
            events[id_] = Event(0, container.duration / av.time_base, captions[id_])
    return events


def write_card(clips: Path, output: Path, train_clips: int) -> str:
    events = list(true_events(clips).items())
    splits = {"train": events[:-REPORTED][:train_clips], "val": events[-REPORTED:]}
    files = {split: f"{split}-{len(part)}.json" for split, part in splits.items()}
    for split, part in splits.items():
        videos = {i: {"timestamps": [[0, e.end]], "sentences": [e.sentence]} for i, e in part}
        write_json(output / files[split], videos)
    card = {
        "name": "msrvtt",
        "splits": files,
        "videos": {"path": str(clips / "test_1k_compress"), "speech": "none"},
        "features": {"encoder": ENCODER, "fps": FPS},
    }
    write_json(path := output / f"msrvtt-{train_clips}.yaml", card)
    return str(path)


def recall(card: str, output: Path) -> dict[str, float]:
    prepare_job.prepare(card, {}, output=output, workers=0)
    shards = prepare_shards(load_card(card), output)
    records = [record for split in ("train", "val") for record in shards.records(split)]
    videos = unit_length(np.stack([video.features.mean(axis=0, dtype="f") for video, _ in records]))
    cosines = siglip_encoder(ENCODER)([events[0].sentence for _, events in records]) @ videos.T
    ranks = (cosines > cosines.diagonal()[:, None]).sum(axis=1)
    frames = np.mean([len(video.features) for video, _ in records])
    return {f"recall_at_{k}": 100 * np.mean(ranks < k) for k in (1, 5, 10)} | {"frames": frames}


def picked(model: Captioner, video: Video) -> list[Event]:
    """Framewise takes no segments, so the whole clip is made the only span that it may choose."""
    with torch.inference_mode():
        batch = collate([model.preparer.inputs(video)], model.device)
        (belief,) = model.network.candidates(batch, 1)
    whole = replace(belief, spans=np.array([[0.0, 1.0]]), votes=np.ones(1))
    settings = model.bundle.recipe.decoding.model_copy(update={"span_prior": 0.0})
    return consensus(whole, settings, Prior(**model.bundle.training["prior"]))


def written(card: str, name: str, settings: list[str], output: Path) -> dict[str, float]:
    recipe = load_recipe(
        name,
        {"dataset": card, "validation.objective": "corpus_cider"},
        parse_overrides(settings),
        profile_of=lambda card: Profile.of(prepare_shards(card, output)),
    )
    shards = hold_out(prepare_shards(recipe.dataset, output), recipe.validation.tuning_share)
    model, records = load(train(recipe, shards, output), device="cpu"), shards.records("val")
    trained = time.process_time()
    if recipe.needs_segments:
        found = evaluation.predict(model, records)
    else:
        found = {video.id: picked(model, video) for video, _ in records}
    write_predictions(output / f"{name}-{model.bundle.folder.parent.name}.json", found)
    new = NewSentences(training_labels(shards))(found)
    scores = corpus_scores(found, shards.references("val")[0])
    return scores | {"new_sentences": new, "cpu_minutes_to_train": trained / 60}


def corpus_scores(
    found: dict[str, list[Event]], truth: Mapping[str, Sequence[Event]]
) -> dict[str, float]:
    with Scorer([{id_: truth[id_] for id_ in found}], "activitynet", ["corpus_cider"]) as scorer:
        return {"clips": len(found), **scorer.score(found).values}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["prepare", "write", "score"])
    parser.add_argument("clips", type=Path)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--train-clips", type=int, default=800)
    parser.add_argument("--output", type=Path, default=Path("runs"))
    args = parser.parse_intermixed_args()
    torch.set_num_threads(1)
    clips, output = args.clips.resolve(), args.output.resolve()
    if args.action == "score":
        truth = {id_: (event,) for id_, event in true_events(clips).items()}
        print(json.dumps(corpus_scores(read_predictions(Path(args.arguments[0])), truth)))
        return
    card = write_card(clips, output, args.train_clips)
    if args.action == "prepare":
        result = recall(card, output)
    else:
        result = written(card, args.arguments[0], args.arguments[1:], output)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps(result | {"cpu_minutes": time.process_time() / 60, "peak_gib": peak}))


if __name__ == "__main__":
    main()
