"""S3, request by request on s3fs's client, so that each is retried by itself."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from opdock import FileStatistics, errors
from opdock.parallel import map_all
from opdock_fsspec import answers, drivers
from opdock_fsspec.buckets import BucketLocation, Listing
from opdock_fsspec.drivers import Driver
from opdock_fsspec.location import FOLDER, Overwrite, Received, nanoseconds

_PART, _COPIED_PART, _MAX_PARTS, _PARTS_AT_ONCE = 16 << 20, 128 << 20, 10_000, 6
_CONNECTIONS = 64


class S3Location(BucketLocation):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.options |= drivers.with_defaults(
            self.driver_class,
            "config_kwargs",
            max_pool_connections=_CONNECTIONS,
            retries={"total_max_attempts": 1},
        )
        # s3fs knows the ARNs of access points, which have slashes of their own.
        self.bucket, self.name = self.driver_class._find_bucket_key(None, self.key)
        self.name, _, version = self.name.partition("?versionId=")
        self.version = version or None
        self.inside = f"{self.name}/" if self.name else ""
        self._object = {"Key": self.name} | ({"VersionId": version} if version else {})

    def connect(self) -> Driver:
        driver = super().connect()
        driver.retries = 1  # It counts attempts.
        return driver

    def head(self) -> FileStatistics:
        metadata = self.request(self._call("head_object", **self._object))["ResponseMetadata"]
        return answers.describe(200, metadata["HTTPHeaders"])[1]

    def listing(self, prefix: str, page_size: int = 1000, has_folders: bool = True) -> Listing:
        query = {"Prefix": prefix, "Delimiter": "/", "MaxKeys": page_size}
        if self.bucket.endswith("--x-s3"):  # A directory bucket takes only whole folders.
            query["Prefix"] = self.inside
        while True:
            page = self.request(self._call("list_objects_v2", **query))
            for item in page.get("Contents", ()):
                if item["Key"].startswith(prefix):
                    modified, tag = nanoseconds(item.get("LastModified")), item.get("ETag", "")
                    version = answers.bare(tag) or None
                    yield item["Key"], FileStatistics(item["Size"], modified, False, version)
            yield from ((item["Prefix"], FOLDER) for item in page.get("CommonPrefixes", ()))
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def get(self, start: int, stop: int, opened: FileStatistics | None = None) -> Received:
        async def get(s3: Driver) -> Received:
            span = f"bytes={start}-{stop - 1}"
            answer = await self._send(s3, "get_object", Range=span, **self._object)
            body, metadata = answer["Body"], answer["ResponseMetadata"]
            try:
                status, headers = metadata["HTTPStatusCode"], metadata["HTTPHeaders"]
                offset, found = answers.describe(status, headers)
                end = min(stop, found.length)
                return await answers.receive(self, body.read, offset, start, end), found
            finally:
                body.close()

        return self.run(get)

    def put(self, name: str, data: bytes) -> None:
        self.request(self._call("put_object", Key=name, Body=data))

    def delete(self, name: str) -> None:
        self.request(self._call("delete_object", Key=name))

    def upload(self, local: str, overwrite: Overwrite) -> None:
        def read(span: range) -> bytes:
            with open(local, "rb") as file:
                file.seek(span.start)
                return file.read(len(span))

        def send(span: range, **part: Any) -> Any:
            return self.request(self._call("upload_part", Body=read(span), **part))

        if (size := os.path.getsize(local)) < 2 * _PART:
            whole = self._publish("put_object", overwrite, Body=read(range(size)))
            self.change(whole, lambda: self.holds(local))
        else:
            self._assemble(size, _PART, send, overwrite, lambda: self.holds(local))

    def copy_file(
        self, target: "S3Location", overwrite: bool, found: FileStatistics | None = None
    ) -> None:
        source, found = {"Bucket": self.bucket, **self._object}, found or self.head()

        def was_made() -> bool:
            return (digest := target.digest()) is not None and digest == self.digest()

        def send(span: range, **part: Any) -> Any:
            part |= {"CopySourceRange": f"bytes={span.start}-{span.stop - 1}"}
            if isinstance(found.version, str):  # Or the parts might be of different versions.
                part["CopySourceIfMatch"] = f'"{found.version}"'
            call = target._call("upload_part_copy", CopySource=source, **part)
            try:
                return target.request(call)["CopyPartResult"]
            except errors.AlreadyExistsError:
                problem = "it was replaced while it was being copied."
                raise errors.AbortedError(problem, path=self.path) from None

        if found.length < 2 * _COPIED_PART:
            target.change(target._publish("copy_object", overwrite, CopySource=source), was_made)
        else:
            target._assemble(found.length, _COPIED_PART, send, overwrite, was_made)

    def _assemble(
        self,
        size: int,
        part_size: int,
        send: Callable[..., Any],
        overwrite: Overwrite,
        was_made: Callable[[], bool],
    ) -> None:
        """A multipart upload. `send(span, **which_part)` gives an answer with the part's ETag."""
        begun = self.request(self._call("create_multipart_upload", Key=self.name))
        which, step = {"UploadId": begun["UploadId"]}, max(part_size, size // _MAX_PARTS + 1)

        def part(start: int) -> dict[str, Any]:
            number, span = {"PartNumber": start // step + 1}, range(start, min(size, start + step))
            return number | {"ETag": send(span, Key=self.name, **which, **number)["ETag"]}

        try:
            # Some versions of Python start no thread once the program is ending.
            threads = _PARTS_AT_ONCE if threading.main_thread().is_alive() else 1
            parts = {"MultipartUpload": {"Parts": map_all(part, range(0, size, step), threads)}}
            whole = self._publish("complete_multipart_upload", overwrite, **which, **parts)
            self.change(whole, was_made)
        except BaseException:
            with suppress(errors.OpError):
                abort = self._call("abort_multipart_upload", Key=self.name, **which)
                self.request(abort, once=True)
            raise

    def _publish(
        self, method: str, overwrite: Overwrite, **arguments: Any
    ) -> Callable[[Driver], Any]:
        condition = {} if overwrite else {"IfNoneMatch": "*"}
        if isinstance(overwrite, str):
            condition = {"IfMatch": f'"{overwrite}"'}
        return self._call(method, Key=self.name, **condition, **arguments)

    def _call(self, method: str, **arguments: Any) -> Callable[[Driver], Any]:
        return lambda s3: drivers.run(s3, lambda s3: self._send(s3, method, **arguments))

    async def _send(self, s3: Driver, method: str, **arguments: Any) -> Any:
        """s3fs adds the user's s3_additional_kwargs."""
        return await s3._call_s3(method, Bucket=self.bucket, **s3.req_kw, **arguments)
