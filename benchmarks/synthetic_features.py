"""Write a card for real annotations, with synthetic features that carry their events.

python benchmarks/synthetic_features.py DATA/youcook2 FOLDER

A frame is the sum of random vectors for the words of the events that it lies in, plus noise. The
scores of a model on it show whether it can learn, and say nothing about real video.
"""

import argparse
import json
import zlib
from pathlib import Path

import numpy as np
import yaml

from densecue.formats.annotations import read_annotations
from densecue.retrieval.store import unit_length
from densecue.words import split_words

WIDTH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("annotations", type=Path, help="a folder with train.json")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--val", default="val.json")
    parser.add_argument("--rows", type=int, default=200, help="feature rows for each video")
    parser.add_argument("--noise", type=float, default=0.5, help="its length; an event's is 1")
    parser.add_argument("--videos", type=int, help="the most in each split")
    args = parser.parse_args()

    rng, words, features = np.random.default_rng(0), {}, {}
    splits = {"train": args.annotations / "train.json", "val": args.annotations / args.val}
    for file in splits.values():
        for video_id, video in list(read_annotations(file).items())[: args.videos]:
            times = (np.arange(args.rows) + 0.5) / args.rows * video.duration
            frames = args.noise * unit_length(rng.normal(size=(args.rows, WIDTH)))
            for event in video.events:
                own = split_words(event.sentence)
                for word in set(own) - words.keys():
                    words[word] = np.random.default_rng(zlib.crc32(word.encode())).normal(
                        size=WIDTH
                    )
                meaning = unit_length(sum((words[word] for word in own), np.zeros(WIDTH)))
                frames[(event.start <= times) & (times < event.end)] += meaning
            features[video_id] = frames.astype(np.float16)

    args.folder.mkdir(parents=True, exist_ok=True)
    np.savez(args.folder / "features.npz", **features)
    vectors = {word: words[word].round(3).tolist() for word in sorted(words)}
    (args.folder / "words.json").write_text(json.dumps(vectors))
    card = {
        "name": f"{args.annotations.name}-synthetic",
        "synthetic": True,
        "splits": {name: str(file.resolve()) for name, file in splits.items()},
        "features": {"path": "features.npz", "encoder": "synthetic"},
        "text_encoder": {"kind": "word_vectors"},
        "max_videos": args.videos,
    }
    (args.folder / "card.yaml").write_text(yaml.safe_dump(card))
    print(args.folder / "card.yaml")


if __name__ == "__main__":
    main()
