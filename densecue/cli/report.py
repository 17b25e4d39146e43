"""`densecue report`."""

from __future__ import annotations

import argparse
import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from densecue import storage
from densecue.cli import arguments
from densecue.cli.result import Result
from densecue.config.card import Card
from densecue.config.catalog import parse_overrides
from densecue.config.recipe import MODEL_URIS
from densecue.errors import DensecueError, InputError
from densecue.files import user_path
from densecue.report.summary_file import Summary
from densecue.runs.finding import PAGE, find_job, model_of, summary_and_state
from densecue.runs.standing import learning_curves
from densecue.tracking.location import Location

if TYPE_CHECKING:
    from densecue.inference.captioner import Captioner

logger = logging.getLogger(__name__)

EXAMPLES = """
densecue report first
densecue report first --split test --against models:/framewise-youcook2@champion
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="NAME_OR_FOLDER", help="a run or a search, finished or not")
    arguments.add_settings(parser, "dataset.root=FOLDER")
    add = parser.add_argument
    add("--split", help="any split of the card (default: the one that the run reports on)")
    add("--against", metavar="OTHER", help="a second run, bundle or model URI, to show beside it")
    add("--videos", metavar="FOLDER", help="the video files, for thumbnails (default: the card's)")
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
    folder = find_job(args.run, arguments.output_path(args))
    if not is_chosen and (folder.parent / "shards").is_dir():
        args.output = folder.parent
    if args.videos and not user_path(args.videos).is_dir():
        raise InputError(f"--videos {args.videos} is not a folder")
    if not (summary := summary_and_state(folder)[0]).is_interim:
        summary.bundle_in(folder)  # Fails before torch is loaded.
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {PAGE} in {folder}: it is not writable")

    from densecue.data.prepare import prepare_shards
    from densecue.inference.bundle import Bundle
    from densecue.inference.captioner import Captioner
    from densecue.jobs.evaluate_job import split_card
    from densecue.report.page import write_page
    from densecue.report.review import review_rival, review_split
    from densecue.report.thumbnails import add_thumbnails

    output = arguments.output_folder(args)
    with ExitStack() as stack:
        summary, state, bundle = stack.enter_context(model_of(folder))
        captioner = Captioner(Bundle.open(bundle))
        other = args.against and stack.enter_context(_other_model(args.against, output))
        recipe = captioner.bundle.recipe
        # Never the selection's split as such: one held out from training is not on the card.
        split = args.split or (summary.reporting or recipe.validation).split
        began_in = storage.local_path(summary.folder).parent
        card = split_card(_moved_along(recipe.dataset, began_in, folder.parent), overrides, split)
        shards = prepare_shards(card, output)
        review = review_split(captioner, shards, split)
        rival = review_rival(review, args.against, other, shards) if other else None
    videos = user_path(args.videos) if args.videos else card.videos and card.path(card.videos.path)
    if videos and videos.is_dir():
        add_thumbnails([*review.best, *review.worst], videos)
    page = folder / _page_name(args)
    charts = learning_curves(state, summary.best_trial) if state else None
    write_page(page, summary, review, charts, rival)
    storage.publish(page)
    is_logged = not summary.is_interim and _log(page, summary, output)
    data = {
        "report": storage.address(page),
        "split": split,
        "videos": len(review.videos),
        "logged": is_logged,
    }
    also = "\nIt is also among the run's artifacts in MLflow." if is_logged else ""
    return Result(data, f"Report: {storage.address(page)}{also}")


def _page_name(args: argparse.Namespace) -> str:
    """Another split or a comparison does not replace the usual page."""
    parts = ["report", args.split, args.against and f"against-{args.against}"]
    return re.sub(r"[^\w.-]+", "-", "-".join(filter(None, parts)))[:200] + ".html"


@contextmanager
def _other_model(name: str, output: Path) -> Iterator[Captioner]:
    from densecue.inference.bundle import INDEX
    from densecue.models import load

    if name.startswith(MODEL_URIS) or storage.fetch(storage.local_path(name) / INDEX):
        yield load(name, output=output)
    else:
        with model_of(find_job(name, output)) as (_, _, bundle):
            yield load(bundle)


def _moved_along(card: Card, old_output: Path, output: Path) -> Card:
    """Features extracted from videos lie in the output folder, and move with it."""
    root = Path(card.root)
    if (
        root.is_relative_to(old_output)
        and (moved := output / root.relative_to(old_output)).is_dir()
    ):
        return card.model_copy(update={"root": str(moved)})
    return card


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
