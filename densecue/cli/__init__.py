"""The command line: arguments in, exit code out."""

import argparse
import json
import logging
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from importlib import import_module
from types import ModuleType

from densecue import __version__, stopping
from densecue.cli.result import Result
from densecue.cli.terminal import LogHandler, printable
from densecue.errors import DensecueError, InputError, without_secrets
from densecue.tracking import keep_mlflow_quiet
from densecue.tracking.provenance import started_by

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
    command, args = _parse(argv)
    try:
        # Libraries print; standard output is kept for the result.
        with redirect_stdout(sys.stderr), _handler() as handler, logging_to(handler):
            result = _run(command, args, argv)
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


def run_command(argv: list[str]) -> Result:
    return _run(*_parse(argv), argv)


def _run(command: str, args: argparse.Namespace, argv: list[str]) -> Result:
    keep_mlflow_quiet()
    with started_by(["densecue", *argv]):
        result: Result = _module(command).run(args)
    return result


def _module(command: str) -> ModuleType:
    return import_module(f"densecue.cli.{_MODULES.get(command, command)}")


def _parser(name: str, description: str, examples: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=name,
        description=description,
        epilog=f"examples:{textwrap.indent(examples, '  ')}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        # `densecue --vers` has always worked.
        allow_abbrev=name == "densecue",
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


def _handler() -> AbstractContextManager[logging.Handler]:
    if not sys.stderr.isatty():
        return nullcontext(LogHandler(sys.stderr))
    from densecue.cli.live import live_progress

    return live_progress(sys.stderr)


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("densecue")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
