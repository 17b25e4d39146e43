"""`densecue ui`."""

import argparse
import os
import socket
import sys

from densecue import storage
from densecue.cli import arguments
from densecue.cli.terminal import Result, printable
from densecue.errors import InputError
from densecue.tracking.location import PORT, USER, Location, new_login

EXAMPLES = """
densecue ui
densecue ui --output /shared/runs --port 5001
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_output(parser)
    parser.add_argument("--port", type=int, default=PORT, help="default: %(default)s")
    parser.add_argument(
        "--login",
        action=argparse.BooleanOptionalAction,
        help="ask for a password, which is printed at each start (the default)",
    )


def run(args: argparse.Namespace) -> Result:
    location = Location.of(storage.output_path(args.output))
    if location.is_server:
        if args.login:
            raise InputError(f"--login cannot protect {location.shown}, which is already running")
        return Result({"url": location.shown}, f"MLflow's UI is at {location.shown}")
    location.require_existing()
    _require_free(args.port)

    from densecue.tracking.tracker import connect, experiment_links

    links = experiment_links(connect(location), location, args.port)
    environment = location.server_environment()
    has_login = args.login is not False
    access = "With --no-login, any user of this machine can delete runs and replace models."
    if has_login:
        login = new_login(location.output / f".login-{args.port}")
        environment |= login.environment
        access = f"Log in as {USER} with {login.shown_password}"
    print(f"MLflow's UI is starting at http://127.0.0.1:{args.port}. Ctrl-C stops it.")
    print(access)
    for name, link in links.items():
        print(f"The runs on {printable(name)}: {link}")
    sys.stdout.flush()
    # MLflow's server takes this process's place, so signals reach it directly.
    os.execve(sys.executable, location.server_command(args.port, has_login), environment)


def _require_free(port: int) -> None:
    """A second start on one port would replace the password of the UI that is running there."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno or 0) if isinstance(error, OSError) else "no such port"
        raise InputError(
            f"cannot listen on port {port}: {reason}. Choose another --port."
        ) from None
