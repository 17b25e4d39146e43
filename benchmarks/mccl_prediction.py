"""Time MCCL's prediction at YouCook2's shape, beside the plain version at batch size 1.

The weights are random, but set to give 7 events of 10 words. Every query whose confidence could let
it win needs a caption. In one row that is all 100, and in the other only `--contenders` of them.
"""

from functools import partial
from typing import Any

import torch
from plain_mccl import plain_copy
from ratios import arguments, compare
from youcook2_shape import build

from densecue.families.mccl.preparer import END
from densecue.families.network import collate

EVENTS, WORDS = 7, 10


def main() -> None:
    parser = arguments(__doc__, videos=16, repeats=3)
    parser.add_argument("--contenders", type=int, default=30)
    args = parser.parse_args()
    network: Any
    recipe, network, examples = build("mccl", args, {"prepare.max_words": WORDS})
    localiser = network.eval().generator.localisers[-1]
    localiser.counter.bias.data[EVENTS] = 100
    network.descriptor.output.bias.data[END] = -100
    plain, size = plain_copy(network), recipe.validation.batch_size
    found: dict[tuple[int, int], list[list[str]]] = {}

    @torch.inference_mode()
    def predict(model: Any, size: int, contenders: int, videos: int = args.videos) -> None:
        ruled_out = torch.arange(recipe.model.queries, device=args.device) >= contenders
        head = model.generator.localisers[-1].confidence
        with head.register_forward_hook(lambda _, __, x: x + 8 - 16 * ruled_out[:, None]):
            groups = (examples[start : start + size] for start in range(0, videos, size))
            events = [video for g in groups for video in model.predict(collate(g, args.device))]
        found[size, contenders] = [[event.sentence for event in video] for video in events]

    every = recipe.model.queries
    predict(plain, 1, every, videos=1)
    predict(network, 2, every, videos=2)
    contestants = {"plain, batch 1": partial(predict, plain, 1, every)}
    for count in (every, args.contenders):
        contestants[f"densecue, {count} queries captioned"] = partial(predict, network, size, count)
    compare(contestants, args)
    pairs = zip(found[1, every], found[size, every], strict=True)
    print(f"The same captions as the plain version's in {sum(a == b for a, b in pairs)} videos.")


if __name__ == "__main__":
    main()
