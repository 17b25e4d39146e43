"""Start a network from a trained model, which may know other words."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from densecue.config.recipe import Recipe
from densecue.families import get_family
from densecue.families.interface import Rows
from densecue.families.network import Network
from densecue.inference.bundle import Bundle


def network_from(earlier: Bundle, recipe: Recipe, assets: Path) -> tuple[Network, str]:
    """The network, and a sentence on what it kept."""
    family = get_family(recipe.family)
    ours, theirs = family.labelled_rows(assets), family.labelled_rows(earlier.assets)
    fresh = {what: set(rows.labels) - set(theirs[what].labels) for what, rows in ours.items()}
    # A new row starts as it would in a new model, which may be a pretrained one.
    network = family.network(recipe, assets, pretrained=any(fresh.values()))
    own, weights = network.weights(), earlier.weights()
    for what, rows in ours.items():
        weights |= _carried(rows, theirs[what], own, weights)

    def parts(names: Iterable[str]) -> dict[str, str]:
        return {n: part for n in names for part in network.OPTIONAL_PARTS if part in n.split(".")}

    # A part is left out whole or not at all, since its weights were trained together.
    our_parts, their_parts = set(parts(own).values()), set(parts(weights).values())
    spare = {name for name, part in parts(weights).items() if part not in our_parts}
    weights = {name: tensor for name, tensor in weights.items() if name not in spare}
    network.load_weights(weights, str(earlier.folder), may_lack=tuple(parts(own)))

    counts = [
        f"{len(rows.labels) - len(fresh[what])} of {len(rows.labels)} {what} carried over"
        for what, rows in ours.items()
        if rows.labels
    ]
    counts += [f"{part} starts fresh" for part in sorted(our_parts - their_parts)]
    counts += [f"{part} is left out" for part in sorted(their_parts - our_parts)]
    kept = f"{', '.join(counts)}, and all other weights are kept" if counts else "all is kept"
    return network, f"starting from {earlier.recipe.model_name}: {kept}"


def _carried(
    ours: Rows, theirs: Rows, own: Mapping[str, Tensor], earlier: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Our tables, with their row wherever they have the label."""
    their_row = {label: row for row, label in enumerate(theirs.labels)}
    pairs = [(row, their_row[label]) for row, label in enumerate(ours.labels) if label in their_row]
    to, source = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
    return {
        name: own[name].index_copy(0, to, earlier[name][source])
        for name in own.keys() & earlier.keys()
        # A table of another width is left as it is, to be refused by name.
        if name.endswith(ours.weights) and own[name].shape[1:] == earlier[name].shape[1:]
    }
