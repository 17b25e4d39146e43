"""What a model of YouCook2's speech owes to that speech, and how it captions the true segments.

python benchmarks/writing.py swapped MODEL DATA
python benchmarks/writing.py segments MODEL DATA
"""

import argparse
import json
import re
from pathlib import Path

import torch
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider

from densecue import Event, load
from densecue.config.catalog import parse_overrides
from densecue.formats.annotations import read_annotations
from densecue.metrics import Scorer


def swapped(model: str, data: Path, settings: dict) -> dict[str, float]:
    """Each validation video gets the next one's speech, stretched to its own duration."""
    truth = read_annotations(data / "youcook2-speech/val.json")
    transcripts = json.loads((data / "youcook2-speech/speech.json").read_text())
    ids, speech = list(truth), []
    for own, other in zip(ids, ids[1:] + ids[:1], strict=True):
        factor, lines = truth[own].duration / truth[other].duration, transcripts[other]
        timed = zip(lines["start"], lines["end"], lines["text"], strict=True)
        speech.append([Event(factor * start, factor * end, text) for start, end, text in timed])
    found = load(model, settings=settings).caption_many(
        [None] * len(ids),
        [truth[id_].duration for id_ in ids],
        speech=speech,
        allow=["late_speech", "speech_language"],
    )
    references = {id_: truth[id_].events for id_ in ids}
    with Scorer([references], "activitynet", ["bleu4", "cider", "f1"]) as scorer:
        return scorer.score(dict(zip(ids, found, strict=True))).values


def segments(model: str, data: Path, settings: dict) -> dict[str, float]:
    """Given each true segment and the speech inside it, scored as one corpus."""
    truth = read_annotations(data / "youcook2/val.json")
    inside = json.loads((data / "youcook2-speech/event_speech.json").read_text())
    found = load(model, settings=settings | {"writer.true_segments": True}).caption_many(
        [None] * len(truth),
        [video.duration for video in truth.values()],
        speech=[
            [Event(e.start, e.end, text) for e, text in zip(video.events, inside[id_], strict=True)]
            for id_, video in truth.items()
        ],
        segments=[[(e.start, e.end) for e in video.events] for video in truth.values()],
        allow=["late_speech", "speech_language"],
    )

    def corpus(videos) -> dict[int, list[str]]:
        sentences = (event.sentence.lower() for events in videos for event in events)
        return {n: [" ".join(re.findall(r"\w+", text))] for n, text in enumerate(sentences)}

    true, written = corpus(video.events for video in truth.values()), corpus(found)
    bleu, _ = Bleu(4).compute_score(true, written, verbose=0)
    cider, _ = Cider().compute_score(true, written)
    return {"captions": len(true), "bleu4": 100 * bleu[3], "cider": 100 * cider}


def main() -> None:
    measures = {"swapped": swapped, "segments": segments}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="the folder of published data")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="of the decoding")
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(json.dumps(measures[args.measure](args.model, args.data, parse_overrides(args.settings))))


if __name__ == "__main__":
    main()
