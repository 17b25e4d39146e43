"""Time Sali4Vid's training on real transcripts, beside a plain transformers loop in fp32."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from plain_sali4vid import plain_copy, plain_loss
from ratios import arguments, compare
from youcook2_shape import Example, Trainer, batches, build, sali4vid_size

from densecue.families.precision import training_dtype


def main() -> None:
    parser = arguments(__doc__, videos=4, repeats=1)
    parser.add_argument("--t5", default="google-t5/t5-small")
    parser.add_argument("--compile", action="store_true", help="also time train.compile=true")
    args = parser.parse_args()
    recipe, network, examples = build("sali4vid", args, sali4vid_size(args.t5))
    settings, plain = recipe.train, plain_copy(network)
    random_batches = settings.model_copy(update={"group_by_length": False})
    optimizer = torch.optim.Adam(plain.parameters(), settings.lr)

    def plain_epoch(examples: Sequence[Example]) -> None:
        for batch in batches(examples, random_batches, args.device):
            optimizer.zero_grad()
            plain_loss(plain, batch).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), settings.clip_norm)
            optimizer.step()
            plain.after_step()

    default = str(training_dtype("auto", args.device, network)).removeprefix("torch.")
    variants = {"fp32": {"precision": "fp32"}, f"default precision ({default})": {}}
    if args.compile:
        variants["default precision, compiled"] = {"compile": True}
    epochs = {"transformers, fp32": plain_epoch}
    for label, changes in variants.items():
        trainer = Trainer(copy.deepcopy(network), settings, args.device, **changes)
        epochs[f"densecue, {label}"] = trainer.epoch

    lengths = [len(example["speech"]) for example in examples]
    print(f"Transcripts of {min(lengths)} to {max(lengths)} tokens, {sum(lengths)} in all.")
    # Compiled code is made for the shapes that it meets.
    first = examples if args.compile else [examples[lengths.index(min(lengths))]]
    for epoch in epochs.values():
        epoch(first)
    compare({label: partial(epoch, examples) for label, epoch in epochs.items()}, args)


if __name__ == "__main__":
    main()
