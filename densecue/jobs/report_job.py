"""`report`: write the HTML page on a run or a search."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.config.card import Card
from densecue.config.recipe import MODEL_URIS
from densecue.data.prepare import prepare_shards
from densecue.data.profile import NewSentences, training_labels
from densecue.data.video_files import Written
from densecue.errors import Allow, DensecueError, InputError
from densecue.files import user_path
from densecue.inference.bundle import INDEX, Bundle
from densecue.inference.inputs import allowed
from densecue.jobs import Result
from densecue.jobs.evaluate_job import (
    allowed_on_own_data,
    changed_card,
    split_card,
    training_shards,
)
from densecue.runs.summary import PAGE, Summary, find_job, learning_curves, model_of
from densecue.tracking.fetching import opened_bundle
from densecue.tracking.location import Location

logger = logging.getLogger(__name__)


def report(
    run: str,
    settings: Mapping[str, Any] | None = None,
    *,
    split: str | None = None,
    against: str | None = None,
    videos: str | None = None,
    allow: Allow = (),
    output: str | None = None,
) -> Result:
    """`output` is by default the folder that holds the run, or else `runs`."""
    settings, allow = settings or {}, allowed(allow)
    for key in settings:
        if not key.startswith("dataset.") or key.startswith("dataset.text_encoder"):
            raise InputError(f"{key} is fixed by the run; report can change only where its data is")
    folder = find_job(run, storage.output_path(output or "runs"))
    if videos and not user_path(videos).is_dir():
        raise InputError(f"--videos {videos} is not a folder")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {PAGE} in {folder}: it is not writable")
    # Another split or a comparison does not replace the usual page.
    name = "-".join(filter(None, ["report", split, against and f"against-{against}"]))
    page = folder / (re.sub(r"[^\w.-]+", "-", name)[:200] + ".html")

    with ExitStack() as stack:
        summary, state, bundle = stack.enter_context(model_of(folder))

        from densecue.inference.captioner import Captioner
        from densecue.inference.evaluation import require_suitable, require_unseen
        from densecue.report.page import write_page
        from densecue.report.review import add_other_model, add_thumbnails, review_split

        is_in_output = (folder.parent / "shards").is_dir()
        home = storage.output_folder(output or (folder.parent if is_in_output else "runs"))
        captioner = Captioner(Bundle.open(bundle))
        recipe = captioner.bundle.recipe
        # Never the selection's split as such: one held out from training is not on the card.
        split = split or (summary.reporting or recipe.validation).split
        began_in = storage.local_path(summary.folder).parent
        card = _moved_along(recipe.dataset, began_in, folder.parent)
        whole_card = changed_card(card, settings, allow)
        card = split_card(whole_card, split)
        shards = prepare_shards(card, home)
        own_allow = allow | allowed_on_own_data(captioner.bundle, settings)
        require_suitable(captioner, shards, split, own_allow)
        remarks = {"This model": require_unseen(captioner, shards, split, own_allow, home).remark}
        if against:
            other = Captioner(_other_bundle(against, home, stack))
            require_suitable(other, shards, split, allow)
            remarks["The other model"] = require_unseen(other, shards, split, allow, home).remark
        training = training_shards(recipe, whole_card, home)
        is_new = NewSentences(training_labels(training)).is_new if training else None
        review = review_split(captioner, shards, split, is_new)
        if against:
            add_other_model(review, against, other, shards)
    footage = user_path(videos) if videos else card.videos and card.path(card.videos.path)
    if footage and footage.is_dir():
        add_thumbnails([*review.best, *review.worst], footage)
    charts = learning_curves(state, summary.best_trial) if state else {}
    written = Written(folder)
    with written.writing(page := written.free_name(page)) as scratch:
        write_page(scratch, summary, review, charts, remarks)
    storage.publish(page)
    is_logged = not summary.is_interim and _log(page, summary, home)
    address = storage.address(page)
    facts = {"report": address, "split": split, "videos": len(review.videos), "logged": is_logged}
    also = "\nIt is also among the run's artifacts in MLflow." if is_logged else ""
    return Result(facts, f"Report: {address}{also}")


def _other_bundle(name: str, output: Path, stack: ExitStack) -> Bundle:
    if name.startswith(MODEL_URIS) or storage.fetch(storage.local_path(name) / INDEX):
        return stack.enter_context(opened_bundle(name, output))
    return Bundle.open(stack.enter_context(model_of(find_job(name, output)))[2])


def _moved_along(card: Card, old_output: Path, output: Path) -> Card:
    """Features extracted from videos lie in the output folder, and move with it."""
    root = Path(card.root)
    if not root.is_relative_to(old_output):
        return card
    moved = output / root.relative_to(old_output)
    return card.model_copy(update={"root": str(moved)}) if moved.is_dir() else card


def _log(page: Path, summary: Summary, output: Path) -> bool:
    from densecue.tracking.tracker import log_file
    from densecue.tracking.uploader import shares_runs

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
