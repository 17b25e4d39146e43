"""Add a file to a run that has ended."""

from pathlib import Path

from densecue.errors import DensecueError
from densecue.tracking.location import Location
from densecue.tracking.runs import Run, connect, describe


def log_file(location: Location, run_id: str, path: Path) -> None:
    """The file replaces any artifact of its name."""
    location.require_existing()
    client = connect(location)
    try:
        Run(client, run_id).log_file(path)
    except Exception as error:  # HTTP, SQL and storage errors share no base class.
        raise DensecueError(
            f"{location.shown} did not take {path.name}: {describe(error)}"
        ) from None
