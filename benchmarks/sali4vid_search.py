"""Time Sali4Vid's beam search on real transcripts, beside transformers' `generate`.

Both have the device's default precision and batch size. On a GPU they also have the same batches.
Both times include the encoders. The T5 is pretrained but not fine-tuned, so its tokens are no
captions; they are cut at about the length of a true sequence.
"""

from collections.abc import Callable
from functools import partial

import torch
from plain_sali4vid import plain_search
from ratios import arguments, compare
from youcook2_shape import build, sali4vid_size

from densecue.devices import predicting, prediction_dtype
from densecue.families.network import Batch, collate
from densecue.families.sali4vid.vocabulary import EOS


def main() -> None:
    parser = arguments(__doc__, videos=8, repeats=1)
    parser.add_argument("--t5", default="google-t5/t5-small")
    parser.add_argument("--max-tokens", type=int, default=128)
    args = parser.parse_args()
    settings = sali4vid_size(args.t5) | {"model.decoding.max_tokens": args.max_tokens}
    recipe, network, examples = build("sali4vid", args, settings)
    size, shuffled = recipe.validation.batch_size_on(args.device.type), list(range(len(examples)))
    by_length = sorted(shuffled, key=lambda row: len(examples[row]["speech"]))
    stock: dict[int, list[int]] = {}
    own: dict[int, list[int]] = {}

    @predicting(args.device, prediction_dtype("auto", args.device))
    def run(search: Callable[[Batch], torch.Tensor], order: list[int], found: dict) -> None:
        for rows in (order[start : start + size] for start in range(0, len(order), size)):
            tokens = search(collate([examples[row] for row in rows], args.device)).tolist()
            for row, ids in zip(rows, tokens, strict=True):
                found[row] = ids[1 : ids.index(EOS)] if EOS in ids else ids[1:]

    def own_search(batch: Batch) -> torch.Tensor:
        return network.search(batch)[0]

    generate = partial(plain_search, network.eval())
    run(generate, by_length[:1], stock)
    run(own_search, by_length[:1], own)
    stock_order = shuffled if args.device.type == "cpu" else by_length
    contestants = {
        "transformers' generate": partial(run, generate, stock_order, stock),
        "densecue": partial(run, own_search, by_length, own),
    }
    compare(contestants, args)
    lengths, same = sorted(map(len, own.values())), sum(own[row] == stock[row] for row in own)
    print(f"The same tokens in {same} videos, {lengths[0]} to {lengths[-1]} each.")


if __name__ == "__main__":
    main()
