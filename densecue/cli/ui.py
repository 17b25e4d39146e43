"""`densecue ui`."""

import argparse
import os
import sys

from densecue.cli import arguments
from densecue.cli.result import Result
from densecue.tracking.location import Location


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_output(parser)
    parser.add_argument("--port", type=int, default=5000, help="default: 5000")


def run(args: argparse.Namespace) -> Result:
    location = Location.of(arguments.output_path(args))
    if location.is_server:
        return Result({"url": location.shown}, f"MLflow's UI is at {location.shown}")
    location.require_existing()
    print(f"MLflow's UI is starting at http://127.0.0.1:{args.port}. Ctrl-C stops it.")
    # It opens on its pages for tracing, which are empty.
    print('Choose "Model training" at its top left.', flush=True)
    # MLflow's server takes this process's place, so signals reach it directly.
    os.execve(sys.executable, location.server_command(args.port), location.server_environment())
