"""Time MCCL's training at YouCook2's shape, beside the plain version at batch size 1."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from plain_mccl import plain_copy
from ratios import arguments, compare
from youcook2_shape import Example, Trainer, build

from densecue.families.network import collate

PRECISIONS = ("fp32", "bf16")


def main() -> None:
    parser = arguments(__doc__, videos=12, repeats=3)
    parser.add_argument("--compile", action="store_true", help="also time train.compile=true")
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=PRECISIONS,
        default=PRECISIONS,
        help="densecue's, to time",
    )
    args = parser.parse_args()
    recipe, network, examples = build("mccl", args, {})
    settings, plain = recipe.train, plain_copy(network)
    optimizer = torch.optim.Adam(
        plain.parameters(), settings.lr, weight_decay=settings.weight_decay
    )

    def plain_epoch(examples: Sequence[Example]) -> None:
        for example in examples:
            optimizer.zero_grad()
            terms = plain(collate([example], args.device)).values()
            sum(term.weight * term.sum / (term.count or 1) for term in terms).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), settings.clip_norm)
            optimizer.step()

    epochs = {"plain, batch 1, fp32": plain_epoch}
    for compiled in [False, True] if args.compile else [False]:
        for precision in args.precisions:
            trainer = Trainer(
                copy.deepcopy(network), settings, args.device, precision=precision, compile=compiled
            )
            label = f"densecue, batch {settings.batch_size}, {precision}" + compiled * ", compiled"
            epochs[label] = trainer.epoch
    for label, epoch in epochs.items():
        if label.endswith("compiled"):
            # Each shape is compiled at its first step, and a GPU records its graph at the second.
            for _ in range(2):
                epoch(examples)
        else:
            epoch(examples[: settings.batch_size])
    compare({label: partial(epoch, examples) for label, epoch in epochs.items()}, args)


if __name__ == "__main__":
    main()
