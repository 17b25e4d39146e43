"""Time, memory and spilling of `prepare` and an epoch's stream, at ten times the videos."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
from jobs import write_dataset

# Ray refuses less.
_SMALLEST_STORE = 76 * 2**20
_EXAMPLE_BYTES = 200 * 768 * 2


def measure(settings: dict[str, Any], output: Path, videos: int) -> dict[str, float]:
    """Runs in a process of its own, whose memory the parent watches."""
    from densecue.data.prepare import prepare_shards
    from densecue.distributed.cluster import ray_session
    from densecue.families import load_recipe
    from densecue.training.examples import epoch_rows

    recipe, clock = load_recipe("mccl-youcook2", settings), time.perf_counter
    started = clock()
    shards = prepare_shards(recipe.dataset, output)
    found = {"shards": clock() - started}
    store = max(_SMALLEST_STORE, videos * _EXAMPLE_BYTES // 4)
    with ray_session(object_store_bytes=store):
        import ray
        from ray._private import internal_api

        from densecue.distributed.ingest import WINDOW_BYTES, read_examples
        from densecue.distributed.resources import allocate, live_nodes
        from densecue.distributed.trial import prepare_on_ray

        allocation = allocate(recipe.resources, live_nodes())
        started = clock()
        examples = prepare_on_ray(recipe, shards, output, allocation)
        found["examples"], started = clock() - started, clock()
        rows, size = (
            epoch_rows(examples, recipe.train, 1, 0, 1),
            int(WINDOW_BYTES // examples.mean_bytes),
        )
        # A window at a time, as a worker reads them.
        for window in (rows[start : start + size] for start in range(0, len(rows), size)):
            tables = read_examples(examples, window).iter_batches(
                batch_size=None, batch_format="pyarrow"
            )
            assert len(list(examples.decode(pa.concat_tables(tables), window))) == len(window)
        found["stream"] = clock() - started
        state = internal_api.get_state_from_address(ray.get_runtime_context().gcs_address)
        spilled = internal_api.get_memory_info_reply(state).store_stats.spilled_bytes_total
    size = videos * examples.mean_bytes
    return found | {"spilled": spilled / size, "store": store / size}


def watch(annotations: Path, videos: int) -> tuple[dict[str, float], Counter[str]]:
    """The measurements, and the most private memory that each kind of process held."""
    peaks: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        settings = write_dataset(annotations, videos, Path(scratch, "data"))
        task = json.dumps([settings, scratch, videos])
        command = [sys.executable, __file__, str(annotations), "--child", task]
        child = psutil.Popen(command, stdout=subprocess.PIPE)
        while child.poll() is None:
            with suppress(psutil.Error):
                for process in [child, *child.children(recursive=True)]:
                    memory = process.memory_info()
                    kind = "driver" if process == child else _kind(process)
                    peaks[kind] = max(peaks[kind], memory.rss - memory.shared)
            time.sleep(0.2)
        if child.returncode:
            sys.exit("the measurement failed")
        return json.loads(child.stdout.read().splitlines()[-1]), peaks


def _kind(process: psutil.Process) -> str:
    words = process.cmdline() or ["gone"]
    script = next((word for word in words if word.endswith(".py")), words[0])
    # A worker's title changes with each task.
    is_worker = script.endswith("worker.py") or script.startswith(("ray::IDLE", "ray::Map"))
    return "task" if is_worker or script.startswith("ray::Read") else Path(script).name.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="YouCook2's annotations")
    parser.add_argument("--videos", type=int, default=1300, help="the smaller size")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        settings, scratch, videos = json.loads(args.child)
        print(json.dumps(measure(settings, Path(scratch, "runs"), videos)))
        return
    sizes = args.videos, 10 * args.videos
    (small, small_peaks), (large, large_peaks) = (watch(args.folder, size) for size in sizes)
    print(f"{'Synthetic features':<34}{sizes[0]:>9}{sizes[1]:>9}")
    steps = ("shards", "examples", "stream")
    rows = {f"seconds: {step}": (small[step], large[step]) for step in steps}
    rows["seconds: all"] = sum(small[s] for s in steps), sum(large[s] for s in steps)
    for kind in sorted(small_peaks & large_peaks):
        if large_peaks[kind] > 30 * 2**20:
            rows[f"MiB: {kind[:28]}"] = small_peaks[kind] / 2**20, large_peaks[kind] / 2**20
    for label, (before, after) in rows.items():
        print(f"{label:<34}{before:9.1f}{after:9.1f}{after / before:7.2f}x")
    for label, key in (("object store", "store"), ("spilled", "spilled")):
        print(f"{f'{label}, of the examples':<34}{small[key]:9.1%}{large[key]:9.1%}")


if __name__ == "__main__":
    main()
