"""The command line: arguments in, exit code out."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module

from densecue import __version__, stopping
from densecue.cli.terminal import LogHandler, printable
from densecue.errors import DensecueError, InputError, without_secrets
from densecue.tracking import keep_mlflow_quiet

# Each is a module here with `add_arguments(parser)` and `run(args) -> Result`.
COMMANDS = {
    "prepare": "check a data set and write its shards",
    "inspect": "show an annotation file as densecue reads it",
    "train": "train one model",
    "tune": "search settings and register the best model",
    "evaluate": "predict a split with a model and score it",
    "score": "score a file of predictions",
    "caption": "caption videos or feature files with a model",
    "report": "write an HTML page on a run or a search",
    "ui": "open MLflow's UI on the runs",
}


def main(argv: Sequence[str] | None = None) -> int:
    keep_mlflow_quiet()
    command, args = _parse(list(sys.argv[1:] if argv is None else argv))
    try:
        # Libraries print; standard output is kept for the result.
        with redirect_stdout(sys.stderr), _showing_progress():
            result = import_module(f"densecue.cli.{command}").run(args)
    except (DensecueError, OSError) as error:
        message = printable(without_secrets(str(error)))
        print(f"densecue {command}: error: {message}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print(f"densecue {command}: interrupted", file=sys.stderr)
        return 128 + stopping.signal_received()
    text = json.dumps(result.data, indent=1) if args.json else printable(result.text)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _parse(argv: list[str]) -> tuple[str, argparse.Namespace]:
    top = argparse.ArgumentParser(prog="densecue", description="Dense video captioning.")
    top.add_argument("--version", action="version", version=f"densecue {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = top.parse_args(argv[:1]).command

    # A parser of its own: subparsers cannot mix flags with `dotted.key=value` arguments.
    parser = argparse.ArgumentParser(
        prog=f"densecue {command}", description=COMMANDS[command], allow_abbrev=False
    )
    import_module(f"densecue.cli.{command}").add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON alone on standard output")
    return command, parser.parse_intermixed_args(argv[1:])


@contextmanager
def _showing_progress() -> Iterator[None]:
    logger = logging.getLogger("densecue")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [LogHandler(sys.stderr)], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
