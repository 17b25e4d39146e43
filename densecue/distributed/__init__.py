"""Ray's start-up, Data pipelines, Train and Tune. The only package that imports Ray or Optuna."""

import os

# Ray reads these when it is imported.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
# Otherwise a stray call after shutdown would start a second Ray, with none of our precautions.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
if os.environ.get("RAY_ADDRESS", "") in ("", "local"):
    # The embedded Ray is one machine: it listens on loopback, and never looks for a route out.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
