"""One writer for a place on `s3://`. It needs conditional writes, which `pyarrow.fs` lacks."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from densecue.errors import HaltError
from densecue.storage.bucket import RemoteObject

_RENEWAL_SECONDS = 3.0
_EXPIRY_SECONDS = 30.0
_ABSENT = ("NoSuchKey",)
_OVERTAKEN = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class Lease:
    """S3 has no locks. The holder keeps rewriting an object, and one left unchanged is free.

    No clock is compared with another machine's.
    """

    def __init__(self, remote: RemoteObject) -> None:
        import boto3
        from botocore.config import Config

        config = Config(connect_timeout=10, retries={"mode": "standard", "max_attempts": 5})
        self._client = boto3.session.Session().client("s3", config=config)
        self._remote, self._owner = remote, uuid.uuid4().hex.encode()
        self._place = {"Bucket": remote.bucket, "Key": remote.key}
        self._released = threading.Event()
        self._renewing = threading.Thread(target=self._keep, daemon=True)
        self._turn = threading.Lock()

    def take(self) -> bool:
        _, version = self._read()
        deadline = time.monotonic() + _EXPIRY_SECONDS
        while version and time.monotonic() < deadline:
            time.sleep(_RENEWAL_SECONDS / 3)
            _, latest = self._read()
            if latest not in (version, None):
                return False
            version = latest
        if not self._write(version):
            return False
        self._renewing.start()
        return True

    def check(self) -> None:
        with self._turn:
            content, version = self._read()
            if not (content.startswith(self._owner) and self._write(version)):
                raise HaltError(f"another process has taken over {self._remote}")

    def release(self) -> None:
        self._released.set()
        self._renewing.join()
        with suppress(HaltError), self._request() as client:
            self.check()
            client.delete_object(**self._place)

    def _keep(self) -> None:
        while not self._released.wait(_RENEWAL_SECONDS):
            # An outage may pass. A real loss shows at the holder's next write.
            with suppress(HaltError):
                self.check()

    def _read(self) -> tuple[bytes, str | None]:
        with self._request(_ABSENT) as client:
            answer = client.get_object(**self._place)
            return answer["Body"].read(), answer["ETag"]
        return b"", None

    def _write(self, version: str | None) -> bool:
        """Only if the object is still at this version, or still absent."""
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        content = self._owner + f" {time.time()}".encode()
        with self._request(_OVERTAKEN) as client:
            client.put_object(**self._place, Body=content, **condition)
            return True
        # If a reply is lost, boto3 sends the request again, and our own write has overtaken it.
        return self._read()[0].startswith(self._owner)

    @contextmanager
    def _request(self, tolerated: tuple[str, ...] = ()) -> Iterator[Any]:
        """An answer with a `tolerated` code ends the block quietly."""
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield self._client
        except (BotoCoreError, ClientError) as error:
            code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
            if code not in tolerated:
                raise self._remote.unusable(error) from None
