"""A store in an S3-compatible bucket, configured by the usual AWS_* variables."""

import io
import logging
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import boto3
from boto3.exceptions import S3UploadFailedError
from botocore import exceptions as boto
from botocore.config import Config

from rlfleet.errors import InputError, StoreError, masked
from rlfleet.store.backend import PARALLEL_REQUESTS, Backend, Listed, checked, in_parallel
from rlfleet.timeouts import STORE_PATIENCE

Answer = TypeVar("Answer")
log = logging.getLogger(__name__)

_FIRST_CONTACT_SECONDS = 5  # a wrong endpoint should not look like an outage worth waiting for
_MULTIPART_BYTES = 256 << 20
_PASSING_FAULTS = (
    boto.ConnectionError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
    boto.ResponseStreamingError,
    S3UploadFailedError,
)


class Bucket(Backend):
    def __init__(self, url: str, *, known_to_exist: bool = False) -> None:
        self._bucket, _, prefix = url.removeprefix("s3://").strip("/").partition("/")
        if not self._bucket:
            raise InputError(f"{url} names no bucket. Write s3://BUCKET/PREFIX.")
        if "@" in self._bucket or (":" in self._bucket and "@" in prefix):
            raise InputError(
                f"{masked(url)} holds credentials. Put them in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY."
            )
        self._prefix = f"{checked(prefix)}/" if prefix else ""
        self.url = f"s3://{self._bucket}/{prefix}".rstrip("/")
        self._has_answered = known_to_exist
        config = Config(
            retries={"total_max_attempts": 1},  # `_ask` retries, and also covers reading a body
            connect_timeout=10,
            read_timeout=60,
            max_pool_connections=4 * PARALLEL_REQUESTS,
            # Many S3-compatible stores reject or ignore these; records carry their own sums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
            self._client = session.client("s3", config=config)
        except (boto.BotoCoreError, ValueError) as error:
            raise StoreError(f"Cannot set up a client for {self.url}: {_cause(error)}") from None

    def _address(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + checked(key)}

    def put(self, key: str, data: bytes) -> None:
        def write() -> None:
            if len(data) > _MULTIPART_BYTES:
                self._client.upload_fileobj(io.BytesIO(data), **self._address(key))
            else:
                self._client.put_object(Body=data, **self._address(key))

        self._ask("write", key, write)

    def get(self, key: str) -> bytes | None:
        def read() -> bytes | None:
            try:
                return bytes(self._client.get_object(**self._address(key))["Body"].read())
            except self._client.exceptions.NoSuchKey:
                return None

        return self._ask("read", key, read)

    def listing(self, folder: str) -> list[Listed]:
        prefix = self._prefix + (f"{checked(folder)}/" if folder else "")

        def read_pages() -> list[Any]:
            pages = self._client.get_paginator("list_objects_v2")
            return list(pages.paginate(Bucket=self._bucket, Prefix=prefix))

        return sorted(
            Listed(item["Key"][len(self._prefix) :], item["Size"], item["LastModified"].timestamp())
            for page in self._ask("list", folder, read_pages)
            for item in page.get("Contents", [])
            if not item["Key"].endswith("/")  # consoles make such markers for folders
        )

    def delete(self, keys: Iterable[str]) -> None:
        # One by one: Google Cloud Storage has no bulk delete.
        def remove(key: str) -> None:
            try:
                self._client.delete_object(**self._address(key))
            except self._client.exceptions.NoSuchKey:
                return

        in_parallel(lambda key: self._ask("delete", key, lambda: remove(key)), keys)

    def _ask(self, action: str, key: str, request: Callable[[], Answer]) -> Answer:
        """Makes a request, waiting out faults that may pass."""
        patience = STORE_PATIENCE.seconds() if self._has_answered else _FIRST_CONTACT_SECONDS
        deadline, pause = time.monotonic() + patience, 0.1
        while True:
            try:
                answer = request()
            except (boto.BotoCoreError, boto.ClientError, S3UploadFailedError) as error:
                problem = f"Cannot {action} {self.url}/{key}: {_cause(error)}"
                if not _may_pass(error) or time.monotonic() + pause > deadline:
                    raise StoreError(problem) from None
                if 1 < pause < 2:
                    log.warning("%s Still trying.", problem)
                time.sleep(pause)
                pause = min(2 * pause, 5)
            else:
                self._has_answered = True
                return answer


def _may_pass(error: Exception) -> bool:
    if not isinstance(error, boto.ClientError):
        return isinstance(error, _PASSING_FAULTS)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code = error.response.get("Error", {}).get("Code")
    return status >= 500 or status in (408, 429) or code in ("IncompleteBody", "RequestTimeout")


def _cause(error: Exception) -> str:
    if isinstance(error, boto.NoCredentialsError):
        return "no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    if isinstance(error, boto.ClientError):
        details = error.response.get("Error", {})
        return f"{details.get('Code')} ({details.get('Message')})."
    return f"{masked(str(error)).rstrip('.')}."
