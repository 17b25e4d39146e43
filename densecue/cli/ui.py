"""`densecue ui`."""

import argparse
import os
import sys

from densecue.cli import arguments
from densecue.cli.result import Result
from densecue.cli.terminal import printable
from densecue.errors import InputError
from densecue.tracking.location import PORT, Location
from densecue.tracking.login import USER, new_login

EXAMPLES = """
densecue ui
densecue ui --output /shared/runs --port 5001 --login
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_output(parser)
    parser.add_argument("--port", type=int, default=PORT, help="default: %(default)s")
    parser.add_argument(
        "--login", action="store_true", help="ask for a password, which is new at each start"
    )


def run(args: argparse.Namespace) -> Result:
    location = Location.of(arguments.output_path(args))
    if location.is_server:
        if args.login:
            raise InputError(f"--login cannot protect {location.shown}, which is already running")
        return Result({"url": location.shown}, f"MLflow's UI is at {location.shown}")
    location.require_existing()

    from densecue.tracking.links import experiment_links
    from densecue.tracking.runs import connect

    links = experiment_links(connect(location), location, args.port)
    environment = location.server_environment()
    access = (
        "Warning: any user of this machine can open it, delete runs and move the alias champion. "
        "To ask for a password, add --login."
    )
    if args.login:
        login = new_login(location.output / f".login-{args.port}")
        environment |= login.environment
        access = f"Log in as {USER} with {login.shown_password}"
    print(f"MLflow's UI is starting at http://127.0.0.1:{args.port}. Ctrl-C stops it.")
    print(access)
    for name, link in links.items():
        print(f"The runs on {printable(name)}: {link}")
    sys.stdout.flush()
    # MLflow's server takes this process's place, so signals reach it directly.
    os.execve(sys.executable, location.server_command(args.port, args.login), environment)
