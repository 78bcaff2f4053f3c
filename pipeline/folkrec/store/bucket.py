"""Requests to S3. Each is repeated through a brief fault, and any other failure is an `OSError`.

Credentials, region and endpoint come from wherever the AWS tools look, in each process for itself, so that no task
carries them.
"""

import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from folkrec.core.indexing import spans

T = TypeVar("T")
PATIENCE_SECONDS = 60.0  # with a fault that may pass
REQUESTS_AT_ONCE = 16  # by one task, or by the client
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2.0
_PASSING_CODES = ("RequestTimeout", "ConditionalRequestConflict", "InternalError", "SlowDown")
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_MOST_DELETED = 1000  # in one request, which is S3's limit
_CONNECTIONS = 64


class UnmetConditionError(Exception):
    """The object is not the version that the request named, or exists where it must not."""


class _PassingFaultError(OSError):
    """The same request may well succeed in a moment."""


class Bucket:
    """The objects below one prefix."""

    def __init__(self, location: str) -> None:
        self.name, _, prefix = location.removeprefix("s3://").partition("/")
        self.prefix = f"{prefix}/" if prefix else ""

    def get(self, key: str, span: tuple[int, int] | None = None, version: str | None = None) -> bytes:
        options = {"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        options |= {"IfMatch": version} if version else {}
        try:
            return _repeated(lambda client: client.get_object(**self._address(key), **options)["Body"].read())
        except EOFError:
            return b""

    def head(self, key: str) -> tuple[int, str]:
        """The object's size and version."""
        found = _repeated(lambda client: client.head_object(**self._address(key)))
        return found["ContentLength"], found["ETag"]

    def put_if(self, key: str, content: bytes, version: str | None) -> bool:
        """Replace that version or, given none, create the object. Returns False if something else is there."""
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        try:
            _repeated(lambda client: client.put_object(**self._address(key), Body=content, **condition))
        except UnmetConditionError:
            return False
        except FileNotFoundError:
            if not version:
                raise
            return False
        return True

    def upload(self, key: str, file: Path) -> None:
        """In parts, of which the library chooses the size."""

        def send(client: Any) -> None:
            with file.open("rb") as content:
                client.upload_fileobj(content, **self._address(key))

        _repeated(send)

    def delete(self, keys: Sequence[str]) -> None:
        def send(client: Any) -> None:
            for error in client.delete_objects(Bucket=self.name, Delete=some).get("Errors", ()):
                raise (_PassingFaultError if error["Code"] in _PASSING_CODES else OSError)(error["Message"])

        for start, stop in spans(len(keys), _MOST_DELETED):
            some = {"Objects": [{"Key": self.prefix + key} for key in keys[start:stop]], "Quiet": True}
            _repeated(send)

    def sizes(self, folder: str) -> dict[str, int]:
        """Of every object at any depth."""
        entries = (entry for page in self._pages(folder) for entry in page.get("Contents", ()))
        return {self._key(own["Key"]): own["Size"] for own in entries if not own["Key"].endswith("/")}

    def children(self, folder: str) -> dict[str, bool]:
        """The key of all that lies directly below it, and whether that is a folder."""
        files, folders = [], []
        for page in self._pages(folder, Delimiter="/"):
            # A folder that S3's console has made is an empty object, and lists itself.
            files += [self._key(own["Key"]) for own in page.get("Contents", ()) if not own["Key"].endswith("/")]
            folders += [self._key(own["Prefix"]).removesuffix("/") for own in page.get("CommonPrefixes", ())]
        return dict.fromkeys(files, False) | dict.fromkeys(folders, True)

    def _pages(self, folder: str, **options: str) -> Iterator[dict[str, Any]]:
        options |= {"Bucket": self.name, "Prefix": self.prefix + (f"{folder}/" if folder else "")}
        while True:
            yield (page := _repeated(lambda client: client.list_objects_v2(**options)))
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _address(self, key: str) -> dict[str, str]:
        return {"Bucket": self.name, "Key": self.prefix + key}

    def _key(self, full: str) -> str:
        return full.removeprefix(self.prefix)


def _repeated(request: Callable[[Any], T]) -> T:
    """The library's own retries end where a response's body begins, and count attempts instead of seconds."""
    deadline, pause = time.monotonic() + PATIENCE_SECONDS, _FIRST_PAUSE_SECONDS
    while True:
        try:
            return _attempt(request)
        except _PassingFaultError:
            if time.monotonic() > deadline:
                raise
        time.sleep(random.uniform(pause / 2, pause))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _attempt(request: Callable[[Any], T]) -> T:
    from botocore import exceptions

    try:
        return request(_client())
    except exceptions.ClientError as error:
        status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
        if status in _PASSING_STATUSES or code in _PASSING_CODES:
            raise _PassingFaultError(str(error)) from None
        kinds = {404: FileNotFoundError, 412: UnmetConditionError, 416: EOFError}
        raise (OSError if code == "NoSuchBucket" else kinds.get(status, OSError))(str(error)) from None
    except exceptions.SSLError as error:
        raise (OSError if "CERTIFICATE" in str(error) else _PassingFaultError)(str(error)) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
        raise _PassingFaultError(str(error)) from None
    except exceptions.BotoCoreError as error:
        raise OSError(str(error)) from None


_making = threading.Lock()


def _client() -> Any:
    with _making:
        return _client_for(tuple(pair for pair in os.environ.items() if pair[0].startswith("AWS_")))


@lru_cache(maxsize=1)
def _client_for(aws_environment: tuple[tuple[str, str], ...]) -> Any:
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    environment = dict(aws_environment)
    try:
        timeout = _seconds_of(environment.get("AWS_TIMEOUT", "30s"))
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=timeout,
            read_timeout=timeout,
            max_pool_connections=_CONNECTIONS,
            request_checksum_calculation="when_required",  # which other providers may lack; we have our own digests
            response_checksum_validation="when_required",
            signature_version=UNSIGNED if environment.get("AWS_SKIP_SIGNATURE") == "true" else None,
        )
        return boto3.Session(region_name=environment.get("AWS_REGION")).client("s3", config=config)
    except ValueError as error:
        raise OSError(f"an AWS_* variable is wrong: {error.args[0]}") from None


def _seconds_of(duration: str) -> float:
    if not (found := re.fullmatch(r"([\d.]+) ?(ms|s|m|)", duration)):
        raise ValueError(f"{duration!r} is no duration such as 30s")
    return float(found[1]) * {"ms": 0.001, "m": 60}.get(found[2], 1)


def _start_afresh() -> None:
    """A child must not share its parent's connections."""
    global _making
    _making = threading.Lock()
    _client_for.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
