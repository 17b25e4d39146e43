"""Time MCCL's prediction at YouCook2's shape, beside the plain version at batch size 1.

The weights are random, but set to give 7 events of 10 words. A random model is equally unsure of
all its 100 queries, so each could win and needs a caption. A trained one rules many out by their
confidence alone; `--contenders` says how many to leave in.
"""

from typing import Any

import torch
from plain_mccl import plain_copy
from ratios import arguments, compare
from youcook2_shape import build

from densecue.families.mccl.words import END
from densecue.families.network import collate

EVENTS, WORDS = 7, 10


def main() -> None:
    parser = arguments(__doc__, videos=32, repeats=3)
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

    predict(plain, 1, args.contenders, videos=1)
    predict(network, 2, args.contenders, videos=2)
    contestants = {
        "plain, batch 1": lambda: predict(plain, 1, args.contenders),
        f"densecue, {args.contenders} contenders": lambda: predict(network, size, args.contenders),
        "densecue, all 100 contend": lambda: predict(network, size, recipe.model.queries),
    }
    compare(contestants, args)
    pairs = zip(found[1, args.contenders], found[size, args.contenders], strict=True)
    print(f"The same captions as the plain version's in {sum(a == b for a, b in pairs)} videos.")


if __name__ == "__main__":
    main()
