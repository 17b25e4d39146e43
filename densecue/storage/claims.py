"""One writer for a folder, even among machines. A claim ends with its process."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from densecue.errors import HaltError, InputError
from densecue.storage.bucket import S3Object
from densecue.storage.mirror import address, remote_of

_RENEWAL_SECONDS = 3.0
_EXPIRY_SECONDS = 30.0


@contextmanager
def claim(folder: Path, wait: bool = False) -> Iterator[Callable[[], None]]:
    """Hold `folder`. Yields a check to make before each write, which fails if the hold was lost."""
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
        lease = _Lease(remote)
        while not lease.take():
            if not wait:
                raise busy
        stack.callback(lease.release)
        yield lease.check


class _Lease:
    """S3 has no locks. The holder keeps rewriting an object, and one left unchanged is free.

    No clock is compared with another machine's.
    """

    def __init__(self, remote: S3Object) -> None:
        self._remote, self._owner = remote, uuid.uuid4().hex.encode()
        self._released = threading.Event()
        self._renewing = threading.Thread(target=self._keep, daemon=True)
        self._turn = threading.Lock()

    def take(self) -> bool:
        version = self._remote.version()
        deadline = time.monotonic() + _EXPIRY_SECONDS
        while version and time.monotonic() < deadline:
            time.sleep(_RENEWAL_SECONDS / 3)
            latest = self._remote.version()
            if latest not in (version, None):
                return False
            version = latest
        if not self._write(version):
            return False
        self._renewing.start()
        return True

    def _write(self, version: str | None) -> bool:
        return self._remote.swap(self._owner + f" {time.time()}".encode(), version)

    def check(self) -> None:
        with self._turn:
            held = self._remote.read()
            if not (held and held[0].startswith(self._owner) and self._write(held[1])):
                raise HaltError(f"another process has taken over {self._remote}")

    def _keep(self) -> None:
        while not self._released.wait(_RENEWAL_SECONDS):
            # An outage may pass. A real loss shows at the holder's next write.
            with suppress(HaltError):
                self.check()

    def release(self) -> None:
        self._released.set()
        self._renewing.join()
        with suppress(HaltError):
            self.check()
            self._remote.delete()
