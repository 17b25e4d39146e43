"""Join the Ray cluster at `RAY_ADDRESS`, or start a private one on this machine.

Ray reads some of its settings when it is imported. So import it, and the modules that use it,
only inside `ray_session`.
"""

import gc
import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import psutil

from densecue import stopping
from densecue.errors import HaltError, InputError

# Ray's default, 30% of memory, is far more than the streams ever hold.
_EMBEDDED_OBJECT_STORE_BYTES = 2**30
_EMBEDDED_MARK = "DENSECUE_EMBEDDED_RAY"
# At Python's default of 700, a new process spends a quarter of its imports looking for garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def on_cluster() -> bool:
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def in_embedded_worker() -> bool:
    return _EMBEDDED_MARK in os.environ


@contextmanager
def ray_session(
    verbose: bool = False, object_store_bytes: int = _EMBEDDED_OBJECT_STORE_BYTES
) -> Iterator[None]:
    """`object_store_bytes` holds for the embedded Ray only."""
    options = {
        "log_to_driver": verbose,
        "logging_level": logging.INFO if verbose else logging.FATAL,
    }
    settings = {
        "RAY_USAGE_STATS_ENABLED": os.environ.get("RAY_USAGE_STATS_ENABLED", "0"),
        # Or a stray call after shutdown would start a second Ray, with none of our precautions.
        "RAY_ENABLE_AUTO_CONNECT": "0",
    }
    if is_embedded := not on_cluster():
        # It is one machine: it listens on loopback, and never looks for a route out.
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with ExitStack() as stack:
        stack.enter_context(stopping.on_termination())
        stack.enter_context(environment(settings))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        # Ray's libraries set their log levels when they are imported, so that must come first.
        import ray.data
        import ray.tune

        if is_embedded:
            _start_embedded(stack, {**options, "object_store_memory": object_store_bytes})
        else:
            _join(os.environ["RAY_ADDRESS"], options)
            stack.callback(ray.shutdown)
        # Ray has just put its own handler in place.
        stack.enter_context(stopping.on_termination())
        if not verbose:
            # Ray prints its notices, whatever its log level. Our progress goes to standard error.
            stack.enter_context(redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            for name in ("ray", "ray.data", "ray.train", "ray.tune", "optuna"):
                logging.getLogger(name).setLevel(logging.FATAL)
        # The first Dataset to run starts actors that all share, and a trial's would end with the
        # trial. They start now, while the driver opens its job.
        configure_ray_data()
        thread = stack.enter_context(ThreadPoolExecutor(1))
        thread.submit(lambda: ray.data.from_items([0]).take_all())
        yield


def configure_ray_data(in_order: bool = True) -> None:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_options.preserve_order = in_order
    context.raise_original_map_exception = True


def _stop_embedded(started: set[psutil.Process]) -> None:
    """Ray's agents outlive it if it ends while they are still starting."""
    import ray

    with stopping.deferred():
        for process in list(started):
            with suppress(psutil.Error):
                started.update(process.children(recursive=True))
        try:
            ray.shutdown()
        finally:
            for process in started:
                with suppress(psutil.Error):
                    process.kill()


def _join(address: str, options: Mapping[str, Any]) -> None:
    import ray

    if address.startswith(("http://", "https://", "ray://")):
        raise InputError(
            f"RAY_ADDRESS={address} is for clients outside the cluster. Submit the work instead: "
            "ray job submit -- python -m platform.tune"
        )
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from None


def _start_embedded(stack: ExitStack, options: Mapping[str, Any]) -> None:
    """`stack` stops it."""
    import ray

    private_home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    # Even with usage statistics off, Ray asks the cloud metadata addresses who hosts it, unless
    # its home folder has this file. So it gets a home of its own, and the workers get the user's.
    (private_home / "ray_bootstrap_config.yaml").write_text("{}\n")
    workers = {"HOME": str(Path.home()), _EMBEDDED_MARK: "1"}
    if sys.platform == "linux":
        workers |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if "RAY_AUTH_TOKEN" not in os.environ:
        # Authentication stays on, with a token that is never written down.
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        # Nobody can then open the dashboard, so no process need keep its list of runs.
        workers["RAY_TRAIN_ENABLE_STATE_TRACKING"] = "0"
    # Ray runs its workers at a low priority, where any other busy program would starve training.
    os.environ.setdefault("RAY_worker_niceness", "0")
    # By default a process that has imported Ray Data is ended after one idle second.
    os.environ.setdefault("RAY_idle_worker_killing_time_threshold_ms", "600000")
    # Those that Ray starts ahead lack our runtime environment, and would never be used.
    os.environ.setdefault("RAY_prestart_worker_first_driver", "0")
    os.environ.setdefault("RAY_enable_worker_prestart", "0")
    earlier, started = set(psutil.Process().children(recursive=True)), set[psutil.Process]()
    stack.callback(_stop_embedded, started)
    home = {"HOME": str(private_home), "PYTHONUSERBASE": site.getuserbase()}
    # Cut short, Ray's start leaves processes that neither it nor we know of.
    with stopping.deferred(), environment(home):
        try:
            ray.init(
                "local",
                # Train frees a pruned trial's resources through it.
                include_dashboard=True,
                dashboard_host="127.0.0.1",
                runtime_env={
                    "env_vars": workers,
                    "worker_process_setup_hook": f"{__name__}.{set_up_worker.__name__}",
                },
                **options,
            )
        except Exception as error:  # Ray raises the base class when it runs out of time.
            raise HaltError(
                f"Ray did not start. On a very busy machine, repeat the command. {error}"
            ) from None
        finally:
            started.update(set(psutil.Process().children(recursive=True)) - earlier)


def set_up_worker() -> None:
    """Runs first in each process of the embedded Ray."""
    import ray

    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Train frees a lost trial's resources once the dashboard says that its controller is gone.
    # Left to guess, a worker may ask another Ray on this machine, or give up on finding two.
    os.environ["RAY_API_SERVER_ADDRESS"] = ray.get_runtime_context().gcs_address


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables for a block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
