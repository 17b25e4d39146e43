"""Time Sali4Vid's training on real transcripts, beside a plain transformers loop.

On a CPU that loop is in fp32, on random batches. On a GPU it has densecue's precision and batches.
"""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from plain_sali4vid import plain_copy, plain_loss
from ratios import arguments, compare, short_name
from youcook2_shape import Example, Trainer, batches, build, sali4vid_size

from densecue.config.recipe import Train
from densecue.devices import autocast, training_dtype
from densecue.families.network import Network


class PlainTrainer:
    def __init__(
        self, network: Network, settings: Train, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._plain = plain_copy(network)
        self._settings, self._device, self._dtype = settings, device, dtype
        # transformers' own Trainer fuses the optimiser on a GPU.
        is_fused = device.type == "cuda"
        self._optimizer = torch.optim.Adam(self._plain.parameters(), settings.lr, fused=is_fused)

    def epoch(self, examples: Sequence[Example]) -> None:
        for batch in batches(examples, self._settings, self._device):
            self._optimizer.zero_grad()
            with autocast(self._device, self._dtype):
                loss = plain_loss(self._plain, batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._plain.parameters(), self._settings.clip_norm)
            self._optimizer.step()
            self._plain.after_step()


def main() -> None:
    parser = arguments(__doc__, videos=4, repeats=1)
    parser.add_argument("--t5", default="google-t5/t5-small")
    parser.add_argument("--compile", action="store_true", help="also time train.compile=true")
    args = parser.parse_args()
    recipe, network, examples = build("sali4vid", args, sali4vid_size(args.t5))
    settings, default = recipe.train, training_dtype("auto", args.device, network)
    plain_settings, plain_dtype = settings, default
    if args.device.type == "cpu":
        plain_settings = settings.model_copy(update={"group_by_length": False})
        plain_dtype = torch.float32
    plain = PlainTrainer(network, plain_settings, args.device, plain_dtype)

    variants = {"fp32": {"precision": "fp32"}, f"default precision ({short_name(default)})": {}}
    if args.compile:
        variants["default precision, compiled"] = {"compile": True}
    epochs = {f"transformers, {short_name(plain_dtype)}": plain.epoch}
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
