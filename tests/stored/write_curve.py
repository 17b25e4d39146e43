"""Store one family's loss curve as this code trains it: `python -m tests.stored.write_curve NAME`.

Run it for a new family, or after a change that is meant to alter what a family learns.
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.local import SMALL_DEMO, make_job, train

CURVES = Path(__file__).parent / "curves"
# Few steps, since rounding grows with each. They are large enough for their order to show.
SETTINGS = {
    **SMALL_DEMO,
    "init_from": None,
    "train.seed": 0,
    "train.epochs": 3,
    "train.batch_size": 5,
    "train.lr": 1e-3,
    "train.precision": "fp32",
}


def loss_curve(family, output):
    """Every term of the loss, for each epoch."""
    reports, _ = train(make_job(f"{family}-demo", output, SETTINGS, f"curve-{family}"))
    return [report.losses for report in reports]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        curve = loss_curve(sys.argv[1], Path(scratch).resolve())
    (CURVES / f"{sys.argv[1]}.json").write_text(json.dumps(curve, indent=1) + "\n")
