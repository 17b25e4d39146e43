"""Time the papers' models on a GPU beside fair baselines, and print the table for the docs.

transformers has densecue's precision, batch size and batches. "Busy" is the share of the time in
which the GPU runs a kernel. Nothing is downloaded: T5-base has random weights, and without
--youcook2 the captions and transcripts are made-up words, about as many as YouCook2's.
"""

import argparse
import copy
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import plain_mccl
import torch
from plain_sali4vid import plain_search
from ratios import arguments, seconds_a_video, short_name, timed
from sali4vid_training import PlainTrainer
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile
from youcook2_shape import Example, Trainer, build

from densecue.config.recipe import Train
from densecue.devices import predicting, prediction_dtype, training_dtype
from densecue.families.network import Batch, Network, collate

BUSY_TARGET = 0.8
_T5_BASE = {"layers": 12, "heads": 12, "width": 768, "mlp_width": 3072}
_TINY = {"layers": 1, "heads": 2, "width": 16, "mlp_width": 16}
_SETTINGS: dict[str, dict[str, Any]] = {
    "mccl": {},
    "sali4vid": {
        "prepare.text": {"t5": None, "scratch": _T5_BASE},
        # About the length of a true sequence.
        "model.decoding.max_tokens": 128,
    },
}
_TINY_SETTINGS: dict[str, dict[str, Any]] = {
    "mccl": {"prepare.frames": 24, "model.queries": 20},
    "sali4vid": {
        "prepare.text": {"t5": None, "scratch": _TINY},
        "prepare.max_speech_tokens": 64,
        "model.temporal": _TINY,
        "model.decoding.max_tokens": 4,
    },
}
Work = Callable[[], object]


class Contest(NamedTuple):
    baseline_label: str
    baseline: Work
    ours: dict[str, Work]
    target: float


def write_made_up_text(folder: Path) -> None:
    """Annotations and speech in the files that YouCook2's have."""
    rng = np.random.default_rng(0)
    syllables = ["".join(pair) for pair in product("bdfgklmt", "aiou")]
    words = np.array(["".join(parts) for parts in product(syllables, repeat=3)])

    def lines(count: int, length: int, vocabulary: int) -> tuple[list[list[float]], list[str]]:
        spans = np.sort(rng.uniform(0, 300, 2 * count)).reshape(-1, 2).tolist()
        drawn = (rng.integers(vocabulary, size=2 + rng.poisson(length - 2)) for _ in spans)
        return spans, [" ".join(words[ids]) for ids in drawn]

    def annotation() -> dict[str, Any]:
        spans, sentences = lines(3 + rng.poisson(4.7), 9, 1500)
        return {"duration": 300, "timestamps": spans, "sentences": sentences}

    def transcript() -> dict[str, Any]:
        spans, text = lines(round(rng.lognormal(np.log(47), 0.6)), 16, len(words))
        return {"start": [span[0] for span in spans], "end": [s[1] for s in spans], "text": text}

    files = {
        "train": {f"v_train{number}": annotation() for number in range(1333)},
        "val": {f"v_val{number}": annotation() for number in range(457)},
        "val_speech": {f"val{number}": transcript() for number in range(457)},
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def our_epochs(
    name: str, network: Network, settings: Train, examples: Sequence[Example], args: Any
) -> dict[str, Work]:
    precision = short_name(training_dtype(settings.precision, args.device, network))
    label = f"{name} training, batch {settings.batch_size}, {precision}"
    variants = {label: False} | ({f"{label}, compiled": True} if args.compile else {})
    trainer = partial(Trainer, settings=settings, device=args.device)
    return {
        label: partial(trainer(copy.deepcopy(network), compile=compiled).epoch, examples)
        for label, compiled in variants.items()
    }


def mccl_contests(args: Any, changes: dict[str, Any]) -> Iterator[Contest]:
    recipe, network, examples = build("mccl", args, changes)
    settings, plain = recipe.train, plain_mccl.plain_copy(network)
    optimizer = torch.optim.Adam(
        plain.parameters(), settings.lr, weight_decay=settings.weight_decay
    )

    def plain_epoch() -> None:
        for example in examples:
            optimizer.zero_grad()
            terms = plain(collate([example], args.device)).values()
            sum(term.weight * term.sum / (term.count or 1) for term in terms).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), settings.clip_norm)
            optimizer.step()

    ours = our_epochs("MCCL", network, settings, examples, args)
    yield Contest("plain, batch 1, fp32", plain_epoch, ours, 10)


def sali4vid_contests(args: Any, changes: dict[str, Any]) -> Iterator[Contest]:
    network: Any
    recipe, network, examples = build("sali4vid", args, changes)
    dtype = training_dtype(recipe.train.precision, args.device, network)
    yield Contest(
        f"transformers, {short_name(dtype)}",
        partial(PlainTrainer(network, recipe.train, args.device, dtype).epoch, examples),
        our_epochs("Sali4Vid", network, recipe.train, examples, args),
        1.5,
    )

    dtype = prediction_dtype(recipe.validation.precision, args.device)
    size = recipe.validation.batch_size_on(args.device.type)
    by_length = sorted(examples, key=lambda example: len(example["speech"]))

    def run(search: Callable[[Batch], object]) -> None:
        with predicting(args.device, dtype):
            for start in range(0, len(by_length), size):
                search(collate(by_length[start : start + size], args.device))

    network.eval()
    yield Contest(
        f"transformers, {short_name(dtype)}",
        partial(run, partial(plain_search, network)),
        {f"Sali4Vid beam search, batch {size}, {short_name(dtype)}": partial(run, network.search)},
        3,
    )


def busy_share(work: Work, device: torch.device) -> float:
    """Of the time in which a kernel or a copy runs; on a CPU, one of torch's operators.

    The profiler slows the host a little, so this errs low.
    """
    is_gpu = device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if is_gpu else ProfilerActivity.CPU]) as trace:
        seconds = timed(work, device)
    kind = DeviceType.CUDA if is_gpu else DeviceType.CPU
    events = (e for e in trace.events() if e.device_type == kind and not e.is_user_annotation)
    microseconds = reached = 0.0
    for start, end in sorted((event.time_range.start, event.time_range.end) for event in events):
        microseconds += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return microseconds / 1e6 / seconds


def table_rows(contest: Contest, args: argparse.Namespace) -> Iterator[str]:
    contestants = {contest.baseline_label: contest.baseline, **contest.ours}
    for work in contestants.values():
        work()
    times = seconds_a_video(contestants, args)
    baseline = times.pop(contest.baseline_label)
    for label, seconds in times.items():
        busy = busy_share(contestants[label], args.device)
        ratio = baseline / seconds
        cells = [
            label,
            f"{contest.baseline_label}: {1000 * baseline:.1f} ms",
            f"{1000 * seconds:.1f} ms",
            f"{ratio:.1f} ({contest.target:g}: {_verdict(ratio >= contest.target)})",
            f"{busy:.0%} ({BUSY_TARGET:.0%}: {_verdict(busy >= BUSY_TARGET)})",
        ]
        yield f"| {' | '.join(cells)} |"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def main() -> None:
    parser = arguments(__doc__, videos=64, repeats=3, reads_youcook2=False)
    add = parser.add_argument
    add("--youcook2", metavar="FOLDER", help="its real text: see docs/results.md")
    add("--compile", action="store_true", help="also time train.compile=true")
    add("--tiny", action="store_true", help="try this script on a CPU; its figures mean nothing")
    parser.set_defaults(device="cuda")
    args = parser.parse_args()
    settings = _SETTINGS
    if args.tiny:
        args.device, args.videos, args.repeats, settings = torch.device("cpu"), 2, 1, _TINY_SETTINGS
        machine = "A CPU and tiny models, so THESE FIGURES MEAN NOTHING"
    elif args.device.type != "cuda" or not torch.cuda.is_available():
        parser.error("this needs a GPU, and torch finds none. --tiny tries it on a CPU.")
    else:
        machine = torch.cuda.get_device_name(args.device)

    text = "YouCook2's text" if args.youcook2 else "made-up text"
    print(f"{machine}; torch {torch.__version__}.")
    print(f"Time for a video: the median of {args.repeats} runs of {args.videos}, with {text}.\n")
    print("| | Baseline | densecue | Times faster (target) | GPU busy (target) |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        args.folder = args.youcook2 or scratch
        if not args.youcook2:
            write_made_up_text(Path(scratch))
        for family, contests in (("mccl", mccl_contests), ("sali4vid", sali4vid_contests)):
            for contest in contests(args, settings[family]):
                print(*table_rows(contest, args), sep="\n", flush=True)


if __name__ == "__main__":
    main()
