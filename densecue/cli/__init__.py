"""The command line: arguments in, exit code out."""

import argparse
import json
import os
import signal
import sys
import textwrap
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType

from densecue import progress, stopping
from densecue.cli.terminal import Result, say, showing_log
from densecue.errors import DensecueError, InputError, without_secrets
from densecue.tracking import keep_mlflow_quiet
from densecue.tracking.location import started_by
from densecue.version import __version__

# Each is a module here with `EXAMPLES`, `add_arguments(parser)` and `run(args) -> Result`.
COMMANDS = {
    "prepare": "check a data set and write its shards",
    "inspect": "show an annotation file as densecue reads it",
    "train": "train one model",
    "tune": "search settings and register the best model",
    "evaluate": "predict a split with a model and score it",
    "score": "score a file of predictions",
    "caption": "caption videos or feature files, with a trained model or without",
    "report": "write an HTML page on a run or a search",
    "ui": "open MLflow's UI on the runs",
    "status": "list the jobs, or show how far one is",
    "list": "list the recipes, search spaces and data set cards",
    "import": "turn a released Vid2Seq checkpoint into a model",
    "promote": "make a registered model the champion",
}
_MODULES = {"import": "import_checkpoint", "list": "list_catalog"}
_EXAMPLES = """
densecue caption film.mp4
densecue prepare videos --annotations captions.csv
densecue tune auto dataset=runs/datasets/videos/videos.yaml
densecue COMMAND --help
"""


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    try:
        try:
            return _main(argv)
        finally:
            sys.stdout.flush()  # Help and short results fail only here.
    except OSError as error:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        say(f"densecue: error: cannot write to standard output: {error.strerror}")
        return 1


def _main(argv: list[str]) -> int:
    command, args = _parse(argv)
    try:
        result = _run(command, args, argv)
    except (DensecueError, OSError) as error:
        say(f"densecue {command}: error: {without_secrets(str(error))}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        say(f"densecue {command}: interrupted")
        return 128 + stopping.signal_received()
    text = json.dumps(result.data, indent=1) if args.json else progress.printable(result.text)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _run(command: str, args: argparse.Namespace, argv: list[str]) -> Result:
    keep_mlflow_quiet()
    bars = progress.on_terminal() if sys.stderr.isatty() else nullcontext()
    try:
        # Libraries print; standard output is kept for the result.
        with redirect_stdout(sys.stderr), bars, showing_log(), started_by(["densecue", *argv]):
            return _module(command).run(args)
    except (DensecueError, OSError):
        raise
    except Exception as error:
        from densecue.training.faults import named_fault

        # SQLite, safetensors and torch each report a full disk in a way of their own.
        if named := named_fault(error, Path(getattr(args, "output", "."))):
            raise named from None
        raise


def _module(command: str) -> ModuleType:
    return import_module(f"densecue.cli.{_MODULES.get(command, command)}")


def _parser(name: str, description: str, examples: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=name,
        description=description,
        epilog=f"examples:{textwrap.indent(examples, '  ')}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def _parse(argv: list[str]) -> tuple[str, argparse.Namespace]:
    top = _parser("densecue", "Dense video captioning.", _EXAMPLES)
    top.add_argument("--version", action="version", version=f"densecue {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = top.parse_args(argv[:1]).command

    # A parser of its own: subparsers cannot mix flags with `dotted.key=value` arguments.
    parser = _parser(f"densecue {command}", COMMANDS[command], _module(command).EXAMPLES)
    _module(command).add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON alone on standard output")
    return command, parser.parse_intermixed_args(argv[1:])
