"""Cut a video into equal windows, and give each the training caption that fits it best."""

import json

import numpy as np
import torch

from densecue import Event
from densecue.extend import Family, LossTerm, Network, Preparer, Recipe, Settings


class Preparation(Settings):
    windows: int = 4


class WindowsRecipe(Recipe):
    prepare: Preparation = Preparation()


class WindowMeans(Preparer):
    def __init__(self, windows, captions):
        super().__init__()
        self.windows, self.captions = windows, captions

    def inputs(self, video):
        frames = video.features.astype(np.float32).repeat(self.windows, axis=0)
        means = frames.reshape(self.windows, len(video.features), -1).mean(axis=1)
        return {"means": means, "duration": np.array(video.duration)}

    def targets(self, video, events):
        middles = (np.arange(self.windows) + 0.5) / self.windows * video.duration
        nearest = [min(events, key=lambda e: abs(e.start + e.end - 2 * t)) for t in middles]
        return {"labels": np.array([self.captions.index(e.sentence) for e in nearest])}


class Classifier(Network):
    def __init__(self, width, captions):
        super().__init__()
        self.captions, self.linear = captions, torch.nn.Linear(width, len(captions))

    def loss_counts(self, batch):
        return {"caption": batch["labels"].numel()}

    def forward(self, batch):
        logits = self.linear(batch["means"]).mT
        total = torch.nn.functional.cross_entropy(logits, batch["labels"], reduction="sum")
        return {"caption": LossTerm(total, batch["labels"].numel(), weight=1)}

    def predict(self, batch):
        best = self.linear(batch["means"]).argmax(dim=2)
        steps = (batch["duration"] / best.shape[1]).tolist()
        return [
            [Event(i * step, (i + 1) * step, self.captions[c]) for i, c in enumerate(labels)]
            for step, labels in zip(steps, best.tolist(), strict=True)
        ]


class Windows(Family):
    recipe_type = WindowsRecipe

    def fit_assets(self, settings, corpus, folder):
        captions = sorted({caption for video in corpus.captions.values() for caption in video})
        (folder / "assets.json").write_text(json.dumps([corpus.feature_width, captions]))

    def preparer(self, settings, assets):
        return WindowMeans(settings.windows, json.loads((assets / "assets.json").read_text())[1])

    def network(self, recipe, assets, pretrained):
        return Classifier(*json.loads((assets / "assets.json").read_text()))


FAMILY = Windows()


def count(predicted, references):
    """1 if a video gets as many events as one of its references has, else 0."""
    return float(any(len(predicted) == len(events) for events in references))
