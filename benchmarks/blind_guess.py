"""The blind guess on ActivityNet Captions, under the protocol's scores and the matched ones.

python benchmarks/blind_guess.py DATA/activitynet
"""

import argparse
from pathlib import Path

from densecue.data.splits import training_events
from densecue.formats.annotations import read_annotations
from densecue.metrics import Scorer
from densecue.runs.baseline import BlindGuess

METRICS = ["bleu4", "cider", "precision", "recall", "f1", "corpus_cider", "matched_f1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with train.json, val_1.json and val_2.json")
    folder = parser.parse_args().folder
    train, *sets = (read_annotations(folder / f"{n}.json") for n in ("train", "val_1", "val_2"))
    cleaned = {id_: (a.duration, training_events(a.events, a.duration)) for id_, a in train.items()}
    guess = BlindGuess.fit({id_: own for id_, own in cleaned.items() if own[1]}, "activitynet")
    print(guess)
    for name, files in {"val_1": sets[:1], "val_2": sets[1:], "both": sets}.items():
        videos = {id_: (a.duration, a.events) for file in files for id_, a in file.items()}
        references = [{id_: a.events for id_, a in file.items()} for file in files]
        scores = Scorer(references, "activitynet", METRICS).score(guess.events(videos)).values
        print(name, ", ".join(f"{metric} {value:.2f}" for metric, value in scores.items()))


if __name__ == "__main__":
    main()
