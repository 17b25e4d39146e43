"""Objects on `s3://` and `gs://`, and the lease that keeps a second writer out."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from densecue.errors import HaltError, without_secrets

_ACCESS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or a role, "
    "and AWS_ENDPOINT_URL for a store other than Amazon's",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS or a service account",
}
SCHEMES = tuple(_ACCESS)
# Google's client would go on trying for a quarter of an hour.
_OPTIONS = {"s3": "", "gs": "?retry_limit_seconds=30"}
_RENEWAL_SECONDS = 3.0
_EXPIRY_SECONDS = 30.0
_ABSENT = ("NoSuchKey",)
_OVERTAKEN = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


@cache
def _file_system(scheme: str, bucket: str) -> Any:
    from pyarrow.fs import FileSystem

    return FileSystem.from_uri(f"{scheme}://{bucket}{_OPTIONS[scheme]}")[0]


@dataclass(frozen=True)
class RemoteObject:
    scheme: str
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self._path}"

    def __truediv__(self, name: str) -> "RemoteObject":
        return replace(self, key=f"{self.key}/{name}".lstrip("/"))

    @property
    def _path(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    def unusable(self, error: Exception) -> HaltError:
        return HaltError(
            f"cannot use {self}: {without_secrets(str(error))}. Check that the bucket exists, "
            f"and that every node has {_ACCESS[self.scheme]}."
        )

    @contextmanager
    def _store(self) -> Iterator[Any]:
        try:
            yield _file_system(self.scheme, self.bucket)
        except OSError as error:
            raise self.unusable(error) from None

    def version(self) -> str | None:
        """A text that changes with the content; None if there is no such object."""
        with self._store() as store, suppress(FileNotFoundError):
            return _version(store.open_input_file(self._path))
        return None

    def read(self) -> tuple[bytes, str] | None:
        """The content and its version."""
        with self._store() as store, suppress(FileNotFoundError):
            file = store.open_input_file(self._path)
            return file.read(), _version(file)
        return None

    def write(self, content: bytes) -> None:
        with self._store() as store, store.open_output_stream(self._path, None) as stream:
            stream.write(content)

    def upload(self, file: Path) -> None:
        from pyarrow.fs import LocalFileSystem, copy_files

        # In one call: a stream that Ctrl-C cut short would be closed, and so published in part.
        with self._store() as store:
            copy_files(str(file), self._path, LocalFileSystem(), store, chunk_size=2**25)

    def download(self, file: Path) -> None:
        from pyarrow.fs import LocalFileSystem, copy_files

        file.parent.mkdir(parents=True, exist_ok=True)
        with self._store() as store:
            copy_files(self._path, str(file), store, LocalFileSystem(), chunk_size=2**25)

    def delete(self) -> None:
        with self._store() as store:
            if store.get_file_info(self._path).is_file:
                store.delete_file(self._path)

    def below(self) -> list[str]:
        """The keys under this one, relative to it."""
        from pyarrow.fs import FileSelector

        with self._store() as store:
            if store.get_file_info(self._path).is_file:
                return []
            found = store.get_file_info(
                FileSelector(self._path, allow_not_found=True, recursive=True)
            )
        return [entry.path.removeprefix(f"{self._path}/") for entry in found if entry.is_file]


def _version(file: Any) -> str:
    metadata = file.metadata()
    return bytes(metadata.get("ETag") or metadata["generation"]).decode()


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
