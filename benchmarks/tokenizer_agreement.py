"""Hold the default tokenizer against the reference scorers', in tokens and in scores.

python benchmarks/tokenizer_agreement.py $DENSECUE_TEST_DATA
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import densecue
from densecue.metrics.tokenizers import tokenize, tokenize_with_jar

FOLDERS = ("activitynet", "youcook2", "charades", "captaincook", "scoring")
KINDS = {"captions": ("sentence", "sentences"), "transcript lines": ("text",)}


def strings(value: Any, keys: tuple[str, ...], key: str = "") -> Iterator[str]:
    """The strings under any of `keys`, at any depth."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from strings(item, keys, name)
    elif isinstance(value, list):
        for item in value:
            yield from strings(item, keys, key)
    elif isinstance(value, str) and key in keys:
        yield value


def largest_gap(data: Path, case: dict[str, Any]) -> tuple[float, str]:
    references = [data / path for path in case["references"]]
    scores = densecue.score(data / case["predictions"], references, case["protocol"]).to_json()
    gaps = {name: abs(scores[name] - value) for name, value in case["scores"].items()}
    for table in ("by_threshold", "by_start_distance"):
        for name, values in case.get(table, {}).items():
            gaps[f"{name} {table}"] = np.abs(np.subtract(scores[table][name], values)).max()
    return max((gap, name) for name, gap in gaps.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    files = [json.loads(p.read_bytes()) for name in FOLDERS for p in (data / name).glob("*.json")]
    for kind, keys in KINDS.items():
        theirs = tokenize_with_jar(strings(files, keys))
        different = sum(tokenize(sentence) != tokens for sentence, tokens in theirs.items())
        print(f"{different} of {len(theirs):,} distinct {kind} differ")
    for case in json.loads((data / "scoring/expected.json").read_bytes()):
        gap, name = largest_gap(data, case)
        print(f"{case['predictions']}, {case['protocol']}: at most {gap:.4f}, in {name}")


if __name__ == "__main__":
    main()
