"""One writer for a folder, even among machines. A claim ends with its process."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from densecue.errors import InputError
from densecue.storage.lease import Lease
from densecue.storage.mirror import address, remote_of


def require_claimable(folder: Path) -> None:
    if (remote := remote_of(folder)) and remote.scheme != "s3":
        raise InputError(
            f"a job cannot write to {remote}, since it could not keep a second job out. "
            "Give --output a folder or s3://BUCKET/PREFIX."
        )


@contextmanager
def claim(folder: Path, wait: bool = False) -> Iterator[Callable[[], None]]:
    """Hold `folder`. Yields a check to make before each write, which fails if the hold was lost."""
    require_claimable(folder)
    lock = folder.with_name(f".{folder.name}.claim")
    busy = InputError(
        f"another process is writing to {address(folder)}. Stop it first, or choose another --name."
    )
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, timeout=-1 if wait else 0, thread_local=False))
        except Timeout:
            raise busy from None
        if not (remote := remote_of(lock)):
            yield lambda: None
            return
        lease = Lease(remote)
        while not lease.take():
            if not wait:
                raise busy
        stack.callback(lease.release)
        yield lease.check
