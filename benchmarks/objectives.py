"""Whether decoding that is fitted by the matched scores gives better events than by the protocol's.

python benchmarks/objectives.py framewise-auto dataset=captaincook dataset.root=DATA/captaincook

It holds out 30% of the training videos, fits on each half of them, and scores the other half.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch

from densecue.config.catalog import parse_overrides
from densecue.config.objective import objective_weights
from densecue.config.recipe import TUNING_SPLIT
from densecue.data.prepare import prepare_shards
from densecue.data.profile import Profile, training_labels
from densecue.data.tuning import hold_out
from densecue.families import load_recipe
from densecue.families.consensus import Prior, consensus, fit_decoding
from densecue.families.network import collate
from densecue.inference.decoder import finished
from densecue.metrics import Scorer
from densecue.training.job import Job
from densecue.training.loop import Loop
from densecue.training.preparation import prepare_examples

CPU = torch.device("cpu")
SETTINGS = {"validation": {"tuning_share": 0.3, "every": 1000}, "decoding.fit": False}
METRICS = ["cider", "f1", "corpus_cider", "matched_f1"]


def trained_decoder(recipe, shards, output: Path):
    """A function from decoding settings and some held-out videos' ids to their events."""
    examples = prepare_examples(recipe, shards, output)
    loop = Loop(Job(recipe, shards.folder, examples.folder, output / "run"), CPU)
    list(loop.epochs(save=False))
    network, prior = loop.stepper.network.eval(), Prior.fit(training_labels(shards))
    ids = [examples.ids[row] for row in examples.validation_rows]
    batch = collate(list(examples.read(examples.validation_rows)), CPU)
    with torch.inference_mode():
        native = dict(zip(ids, network.predict(batch), strict=True))
        votes = dict(zip(ids, network.candidates(batch, recipe.decoding.samples), strict=True))

    def decode(settings, videos):
        is_native = settings.method == "native"
        found = {
            v: native[v] if is_native else consensus(votes[v], settings, prior) for v in videos
        }
        return {video: finished(events, settings) for video, events in found.items()}

    return decode


def fitted(recipe, decode, references, objective: str):
    weights = objective_weights(objective)
    scorer = Scorer([references], recipe.validation.protocol, weights, for_fitting=True)
    return fit_decoding(
        recipe.decoding,
        lambda settings: scorer.score(decode(settings, references)).objective_by_video(weights),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe", help="one of a single stage")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    args = parser.parse_args()
    torch.set_num_threads(1)

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder)
        recipe = load_recipe(
            args.recipe,
            parse_overrides(args.settings),
            SETTINGS,
            profile_of=lambda card: Profile.of(prepare_shards(card, output)),
        )
        shards = hold_out(prepare_shards(recipe.dataset, output), recipe.validation.tuning_share)
        decode, truth = trained_decoder(recipe, shards, output), shards.references(TUNING_SPLIT)[0]
    halves = [dict(list(truth.items())[start::2]) for start in (0, 1)]
    print(f"{len(truth)} videos, {statistics.fmean(map(len, truth.values())):.2f} true events each")
    for objective in ("cider+f1", "corpus_cider+matched_f1"):
        events = {}
        for one, other in (halves, halves[::-1]):
            events |= decode(fitted(recipe, decode, one, objective), other)
        scores = Scorer([truth], recipe.validation.protocol, METRICS).score(events).values
        shown = ", ".join(f"{name} {value:.1f}" for name, value in scores.items())
        print(f"{objective}: {shown}, {statistics.fmean(map(len, events.values())):.2f} events")


if __name__ == "__main__":
    main()
