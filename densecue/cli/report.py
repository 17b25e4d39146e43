"""`densecue report`."""

import argparse
import logging
import os
from pathlib import Path

from densecue import storage
from densecue.cli import arguments
from densecue.cli.evaluate import split_card
from densecue.cli.result import Result
from densecue.config.card import Card
from densecue.config.catalog import parse_overrides
from densecue.errors import DensecueError, InputError, suggest
from densecue.report.summary_file import SUMMARY, Summary, read_summary
from densecue.tracking.location import Location

logger = logging.getLogger(__name__)

_PAGE = "report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="NAME_OR_FOLDER", help="a finished run or search")
    arguments.add_settings(parser, "dataset.root=FOLDER")
    arguments.add_output(parser)
    # None tells a user's choice from the default, which a run's own folder overrules.
    parser.set_defaults(usual_output=parser.get_default("output"), output=None)


def run(args: argparse.Namespace) -> Result:
    overrides = parse_overrides(args.settings)
    for key in overrides:
        if not key.startswith("dataset.") or key.startswith("dataset.text_encoder"):
            raise InputError(f"{key} is fixed by the run; report can change only where its data is")
    is_chosen = args.output is not None
    args.output = args.output or args.usual_output
    folder = _find(args.run, arguments.output_path(args))
    if not is_chosen and (folder.parent / "shards").is_dir():
        args.output = folder.parent
    summary = read_summary(folder)
    bundle = summary.bundle_in(folder)
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {_PAGE} in {folder}: it is not writable")

    from densecue.data.prepare import prepare_shards
    from densecue.models import load
    from densecue.report.page import write_page
    from densecue.report.review import review_split

    output, page = arguments.output_folder(args), folder / _PAGE
    captioner = load(bundle)
    recipe = captioner.bundle.recipe
    # Never the selection's split as such: one held out from training is not on the card.
    split = (summary.reporting or recipe.validation).split
    card = _moved_along(recipe.dataset, storage.local_path(summary.folder).parent, folder.parent)
    shards = prepare_shards(split_card(card, overrides, split), output)
    review = review_split(captioner, shards, split)
    write_page(page, summary, review)
    storage.publish(page)
    is_logged = _log(page, summary, output)
    data = {
        "report": storage.address(page),
        "split": split,
        "videos": len(review.videos),
        "logged": is_logged,
    }
    also = "\nIt is also among the run's artifacts in MLflow." if is_logged else ""
    return Result(data, f"Report: {storage.address(page)}{also}")


def _moved_along(card: Card, old_output: Path, output: Path) -> Card:
    """Features extracted from videos lie in the output folder, and move with it."""
    root = Path(card.root)
    if (
        root.is_relative_to(old_output)
        and (moved := output / root.relative_to(old_output)).is_dir()
    ):
        return card.model_copy(update={"root": str(moved)})
    return card


def _find(name: str, output: Path) -> Path:
    """The run's folder. A name in the output folder goes before a path."""
    path = storage.local_path(name)
    folders = [output / path, path, *([path.parent] if path.name in (SUMMARY, _PAGE) else [])]
    for candidate in folders:
        if storage.fetch(candidate / SUMMARY):
            return candidate.resolve()
    folder = next(filter(os.path.isdir, folders), None)
    runs = sorted(file.parent.name for file in (folder or output).glob(f"*/{SUMMARY}"))
    if folder and runs:
        raise InputError(f"{folder} is a folder of runs. Name one: {', '.join(runs)}.")
    if folder:
        raise InputError(f"{folder} has no {SUMMARY}, so it is not a finished run or search")
    hint = suggest(name, runs) if runs else "Name the folder of your runs with --output."
    raise InputError(f"{name} is neither a folder nor a run in {output}. {hint}")


def _log(page: Path, summary: Summary, output: Path) -> bool:
    from densecue.tracking.artifacts import log_file
    from densecue.tracking.copies import shares_runs

    location = Location.of(output)
    if shares_runs(page.parent, summary.folder, location):
        logger.info("The page is not logged to MLflow, whose run is that of %s", summary.folder)
        return False
    try:
        log_file(location, summary.run_id, page)
    except DensecueError as error:
        logger.warning("The page is written, but not logged to MLflow: %s", error)
        return False
    return True
