"""Small data sets on disk, laid out as a user's would be."""

import json

import numpy as np
import torch

from densecue.config.card import load_card


def video(duration, *events):
    return {
        "duration": duration,
        "timestamps": [list(event[:2]) for event in events],
        "sentences": [event[2] for event in events],
    }


def write_dataset(folder, train, val, features, **settings):
    """Write the files and a card beside them, and load the card."""
    (folder / "features").mkdir(parents=True, exist_ok=True)
    (folder / "train.json").write_text(json.dumps(train))
    (folder / "val.json").write_text(json.dumps(val))
    for video_id, array in features.items():
        np.save(folder / "features" / f"{video_id}.npy", array)
    (folder / "mine.yaml").write_text("splits: {train: train.json, val: val.json}\n")
    return load_card(str(folder / "mine.yaml"), settings)


def write_generated_features(path, annotation_files, width, videos=None, frames=None):
    """Synthetic noise for real annotations, in one .pth whose ids lack the prefix `v_`."""
    generator, features = torch.Generator().manual_seed(0), {}
    for file in annotation_files:
        for video_id, entry in list(json.loads(file.read_text()).items())[:videos]:
            shape = (frames or max(1, round(entry["duration"])), width)
            features[video_id.removeprefix("v_")] = torch.randn(shape, generator=generator).half()
    torch.save(features, path)
    return path
