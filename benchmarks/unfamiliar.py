"""The share of a CaptainCook4D model's events that remain when its input is unlike its training.

python benchmarks/unfamiliar.py MODEL DATA
"""

import argparse
import json
import logging
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

from densecue import load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="the folder of published data")
    args = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)

    ids = json.loads((args.data / "captaincook/val.json").read_text())
    own = [np.load(args.data / f"captaincook/features/{id_}.npy").astype(float) for id_ in ids]
    mean, deviation = np.concatenate(own).mean(axis=0), np.concatenate(own).std(axis=0)
    rng, charades = np.random.default_rng(0), cycle(sorted(args.data.glob("charades/features/*")))

    def another_domain(frames: np.ndarray) -> np.ndarray:
        """Charades' videos end to end, with dimensions repeated to our width, at our scale."""
        joined = np.concatenate([np.load(next(charades)) for _ in range(len(frames) // 10)])
        rows = np.linspace(0, len(joined) - 1, len(frames)).astype(int)
        other = joined[rows][:, np.arange(frames.shape[1]) % joined.shape[1]].astype(float)
        return other * np.linalg.norm(frames) / np.linalg.norm(other)

    inputs = {
        "its own validation videos": own,
        "another domain": [another_domain(frames) for frames in own],
        "noise of the features' mean and deviation": [
            rng.normal(mean, deviation, frames.shape) for frames in own
        ],
        "a constant": [np.full(frames.shape, np.abs(mean).mean()) for frames in own],
        "the mean frame": [np.tile(mean, (len(frames), 1)) for frames in own],
    }
    models = [load(args.model, settings={"decoding.drop_unfamiliar": d}) for d in (True, False)]
    for name, videos in inputs.items():
        found = (model.caption_many(videos, allow="other_features") for model in models)
        kept, all_events = (sum(map(len, events)) for events in found)
        print(f"{name}: {kept} of {all_events} events remain")


if __name__ == "__main__":
    main()
