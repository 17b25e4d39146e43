"""Objects in an S3-compatible store. The endpoint and the keys come from the environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from densecue.errors import HaltError, without_secrets

_ABSENT = ("404", "NoSuchKey")
_OVERTAKEN = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


@cache
def _client() -> Any:
    import boto3
    from botocore.config import Config

    retries = {"mode": "standard", "max_attempts": 5}
    return boto3.session.Session().client("s3", config=Config(connect_timeout=10, retries=retries))


@dataclass(frozen=True)
class S3Object:
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "S3Object":
        return S3Object(self.bucket, f"{self.key}/{name}".lstrip("/"))

    @contextmanager
    def _request(self, tolerated: tuple[str, ...] = ()) -> Iterator[Any]:
        """The client. An answer with a `tolerated` code ends the block quietly."""
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _client()
        except (BotoCoreError, ClientError, Boto3Error) as error:
            if isinstance(error, ClientError) and error.response["Error"].get("Code") in tolerated:
                return
            raise HaltError(
                f"cannot use {self}: {without_secrets(str(error))}. Check that the bucket exists, "
                "and that every node has AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or a role, "
                "and AWS_ENDPOINT_URL for a store other than Amazon's."
            ) from None

    def version(self) -> str | None:
        """A text that changes with the content; None if there is no such object."""
        with self._request(_ABSENT) as client:
            return str(client.head_object(Bucket=self.bucket, Key=self.key)["ETag"])
        return None

    def read(self) -> tuple[bytes, str] | None:
        """The content and its version."""
        with self._request(_ABSENT) as client:
            answer = client.get_object(Bucket=self.bucket, Key=self.key)
            return answer["Body"].read(), answer["ETag"]
        return None

    def write(self, content: bytes) -> None:
        with self._request() as client:
            client.put_object(Bucket=self.bucket, Key=self.key, Body=content)

    def swap(self, content: bytes, expected: str | None) -> bool:
        """Write only if the object is still at the version `expected`, or still absent."""
        condition = {"IfMatch": expected} if expected else {"IfNoneMatch": "*"}
        with self._request(_OVERTAKEN) as client:
            client.put_object(Bucket=self.bucket, Key=self.key, Body=content, **condition)
            return True
        return False

    def upload(self, file: Path) -> None:
        with self._request() as client:
            client.upload_file(str(file), self.bucket, self.key)

    def download(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._request() as client:
            client.download_file(self.bucket, self.key, str(file))

    def delete(self) -> None:
        with self._request() as client:
            client.delete_object(Bucket=self.bucket, Key=self.key)

    def below(self) -> list[str]:
        """The keys under this one, relative to it."""
        prefix = (self / "").key
        with self._request() as client:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=prefix
            )
            keys = [item["Key"] for page in pages for item in page.get("Contents", [])]
        return [key.removeprefix(prefix) for key in keys if not key.endswith("/")]
