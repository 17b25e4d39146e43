"""The command line: arguments in, a job's result and an exit code out."""

import argparse
import inspect
import json
import logging
import os
import pkgutil
import signal
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path

from densecue import progress, stopping, storage
from densecue.cli.commands import COMMANDS, job_arguments
from densecue.errors import DensecueError, InputError, without_secrets
from densecue.jobs import Result
from densecue.tracking import keep_mlflow_quiet
from densecue.tracking.location import started_by
from densecue.version import __version__

_HELP = """Dense video captioning.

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
        _say(f"densecue: error: cannot write to standard output: {error.strerror}")
        return 1


def _main(argv: list[str]) -> int:
    command, args = _parse(argv)
    try:
        result = _run(command, args, argv)
    except (DensecueError, OSError) as error:
        _say(f"densecue {command}: error: {without_secrets(str(error))}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        _say(f"densecue {command}: interrupted")
        return 128 + stopping.signal_received()
    for remark in result.remarks if args.json else ():
        _say(remark)
    text = json.dumps(result.summary, indent=1) if args.json else progress.printable(result.text)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _run(command: str, args: argparse.Namespace, argv: list[str]) -> Result:
    keep_mlflow_quiet()
    bars = progress.on_terminal() if sys.stderr.isatty() else nullcontext()
    try:
        # Libraries print; standard output is kept for the result.
        with redirect_stdout(sys.stderr), bars, showing_log(), started_by(["densecue", *argv]):
            _, job = COMMANDS[command]
            result: Result = pkgutil.resolve_name(job)(**job_arguments(args))
            return result
    except (DensecueError, OSError):
        raise
    except Exception as error:
        from densecue.training.faults import named_fault

        # SQLite, safetensors and torch each report a full disk in a way of their own.
        if named := named_fault(error, Path(getattr(args, "output", None) or ".")):
            raise named from None
        raise


def _say(message: str) -> None:
    """A log that is closed or full must not stop the work."""
    with suppress(OSError):
        print(progress.printable(storage.with_addresses(message)), file=sys.stderr, flush=True)


class _Handler(logging.Handler):
    """A warning about data is shown once, though the data is read many times."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := self.format(record)) not in self._shown:
            _say(message)
        is_of_data = record.name.startswith(("densecue.data.", "densecue.formats."))
        if is_of_data and record.levelno == logging.WARNING:
            self._shown.add(message)


@contextmanager
def showing_log() -> Iterator[None]:
    logger = logging.getLogger("densecue")
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)


def _parser(name: str, text: str) -> argparse.ArgumentParser:
    """`text` has what the command does, an empty line, and examples."""
    description, _, examples = inspect.cleandoc(text).partition("\n\n")
    return argparse.ArgumentParser(
        prog=name,
        description=description,
        epilog=f"examples:\n{textwrap.indent(examples, '  ')}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def _parse(argv: list[str]) -> tuple[str, argparse.Namespace]:
    top = _parser("densecue", _HELP)
    top.add_argument("--version", action="version", version=f"densecue {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_flags, _) in COMMANDS.items():
        commands.add_parser(name, help=str(add_flags.__doc__).partition("\n")[0])
    command = top.parse_args(argv[:1]).command

    # A parser of its own: subparsers cannot mix flags with `dotted.key=value` arguments.
    add_flags, _ = COMMANDS[command]
    parser = _parser(f"densecue {command}", str(add_flags.__doc__))
    add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print JSON alone on standard output")
    return command, parser.parse_intermixed_args(argv[1:])
