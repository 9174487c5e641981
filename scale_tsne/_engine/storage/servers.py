"""The files of a zarr store in S3 or on a web server, through fsspec.

fsspec finds the credentials and holds the connections. Its `cat_file` tells neither a file's
version nor whether a range was heeded, so the requests are made one level below it.

No text of a library's error is passed on: it may hold a key, or a redirect's signed URL.
"""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

import fsspec
from fsspec.asyn import sync

from scale_tsne._errors import InputError

from .urls import HOW_TO_SIGN_IN, Url

Answer = TypeVar("Answer")

_V2_GROUP, _V2_SUMMARY, _V3_METADATA = ".zgroup", ".zmetadata", "zarr.json"
_METADATA = (_V3_METADATA, _V2_GROUP, _V2_SUMMARY, ".zarray", ".zattrs")
_SUMMARY = "consolidated_metadata"
_PAUSES = (0.2, 1.0, 4.0)  # seconds, before each further try
_SECONDS_TO_CONNECT = 10
_SECONDS_OF_SILENCE = 60
_OR_IT_IS_ABSENT = (
    "If it is a chunk of zeros, which zarr does not write, have the server answer 404 for absent "
    "files, or save the store with scale_tsne.write."
)


def is_metadata(key: str) -> bool:
    return key.rpartition("/")[2] in _METADATA


class _Denied(InputError):
    """Some servers also say so of a file that they do not have."""


class Server(ABC):
    """One visit to a store. Its coroutines run in fsspec's loop."""

    library: str
    lists_chunks: bool
    keys: Iterable[str]
    """Of all metadata, and of all chunks if it lists them."""

    def __init__(self, url: Url) -> None:
        self.url = url
        try:
            self.files = fsspec.filesystem(url.protocol, use_listings_cache=False)
        except ImportError:
            raise InputError(
                f"Reading {url} needs {self.library} (the extra 'remote'), also on any workers. "
                f"Run: pip install {self.library}"
            ) from None
        self.wait_for(self._look)

    def wait_for(self, work: Callable[..., Awaitable[Answer]], *arguments: object) -> Answer:
        return sync(self.files.loop, work, *arguments)

    @abstractmethod
    async def _look(self) -> None:
        """Find the `keys`."""

    @abstractmethod
    async def fetch(self, key: str, span: slice) -> bytes | None:
        """These bytes of a file. None only if the store has no such file."""

    @abstractmethod
    async def present(self, keys: list[str]) -> set[str]:
        """Those of these files that are there, and not empty."""

    @abstractmethod
    async def versions(self, prefix: str) -> dict[str, str]:
        """For files whose keys start so, a text that changes when the file does."""

    @abstractmethod
    def _explained(self, error: Exception, key: str) -> Exception:
        """An InputError, or a ConnectionError if another try may succeed."""

    async def _ask(
        self, request: Callable[[], Awaitable[Answer]], key: str, pauses: Iterable[float]
    ) -> Answer:
        for pause in (*pauses, None):
            try:
                return await request()
            except Exception as error:  # each library has its own kinds
                failure = self._explained(error, key)
            if pause is None or not isinstance(failure, ConnectionError):
                break
            await asyncio.sleep(pause)
        self.files.clear_instance_cache()  # so that the next visit finds credentials anew
        raise failure  # out here, where it keeps no link to the library's error

    def _denied(self, cause: str) -> InputError:
        return _Denied(
            f"Access to {self.url} is denied ({cause}). {HOW_TO_SIGN_IN[self.url.protocol]} "
            "Workers need the same."
        )

    def _failed(self, cause: str) -> ConnectionError:
        return ConnectionError(
            f"{self.url} cannot be fetched ({cause}). Check the address and the network, "
            "and try again."
        )

    def _no_store(self) -> InputError:
        return InputError(
            f"There is no zarr store at {self.url}. "
            f"Pass the URL of the folder that holds its {_V3_METADATA} or {_V2_GROUP}."
        )


class Bucket(Server):
    """It is listed once, and a file is then fetched only in the version that was listed."""

    library = "s3fs"
    lists_chunks = True

    async def _look(self) -> None:
        found = await self._ask(self._list, "", pauses=())  # botocore itself tries several times
        if not found:
            raise self._no_store()
        self._etags = {key: details["ETag"] for key, details in found.items()}
        self._empty = {key for key, details in found.items() if not details["size"]}
        self.keys = self._etags.keys()

    async def _list(self) -> dict[str, Any]:
        """Nothing for a folder that is no store, below which a whole bucket may lie."""
        root = f"{self.url.place}/"
        at_the_top = await self.files._ls(self.url.place, detail=False)
        if {root + _V3_METADATA, root + _V2_GROUP}.isdisjoint(at_the_top):
            return {}
        found = await self.files._find(self.url.place, detail=True)
        return {name.removeprefix(root): found[name] for name in found if not name.endswith("/")}

    async def fetch(self, key: str, span: slice) -> bytes | None:
        if key not in self._etags:
            return None
        return await self._ask(partial(self._get, key, span), key, _PAUSES)

    async def _get(self, key: str, span: slice) -> bytes:
        bucket, _, name = f"{self.url.place}/{key}".partition("/")
        conditions = {"IfMatch": self._etags[key], **_range_header(span), **self.files.req_kw}
        answer = await self.files._call_s3("get_object", Bucket=bucket, Key=name, **conditions)
        try:
            return await answer["Body"].read()
        finally:
            answer["Body"].close()

    async def present(self, keys: list[str]) -> set[str]:
        return {key for key in keys if key in self._etags} - self._empty

    async def versions(self, prefix: str) -> dict[str, str]:
        return {key: etag for key, etag in self._etags.items() if key.startswith(prefix)}

    def _explained(self, error: Exception, key: str) -> Exception:
        from botocore.exceptions import ClientError, ParamValidationError

        original = error.__cause__ or error  # s3fs turns botocore's errors into Python's
        cause = type(error).__name__
        if isinstance(original, ClientError):
            cause = original.response.get("Error", {}).get("Code", cause)
        if cause == "NoSuchBucket" or isinstance(error, ParamValidationError):
            return InputError(
                f"There is no bucket {self.url.parts[1]!r}. Check its name in {self.url}, "
                "and outside AWS set AWS_ENDPOINT_URL."
            )
        if key and (cause == "PreconditionFailed" or isinstance(error, FileNotFoundError)):
            return InputError(f"{self.url} has changed since it was opened. Read it again.")
        if isinstance(error, FileNotFoundError):
            return self._no_store()
        lacks_credentials = any(word in cause for word in ("Credential", "Profile", "Token"))
        if isinstance(error, PermissionError) or lacks_credentials:
            return self._denied(cause)
        return self._failed(cause)


class WebServer(Server):
    """It cannot be listed, so the store's consolidated metadata say what it holds."""

    library = "aiohttp"
    lists_chunks = False

    async def _look(self) -> None:
        names = (_V3_METADATA, _V2_SUMMARY, _V2_GROUP)
        requests = [self._ask(partial(self._get, name), name, _PAUSES[:1]) for name in names]
        answers = await asyncio.gather(*requests, return_exceptions=True)
        for answer in answers:
            if isinstance(answer, ConnectionError):
                raise answer
        at_the_top = {
            name: answer
            for name, answer in zip(names, answers, strict=True)
            if isinstance(answer, bytes) and answer.lstrip().startswith(b"{")
        }
        if not at_the_top:
            raise next((each for each in answers if isinstance(each, Exception)), self._no_store())
        self._metadata = _unconsolidated(at_the_top)
        if not self._metadata:
            raise InputError(
                f"{self.url} has no consolidated metadata, and a web server cannot list what it "
                "holds. Run zarr.consolidate_metadata on the store, or pass its s3:// URL."
            )
        self.keys = self._metadata.keys()
        self._once_allowed: set[str] = set()

    async def fetch(self, key: str, span: slice) -> bytes | None:
        if is_metadata(key):
            return json.dumps(self._metadata[key]).encode() if key in self._metadata else None
        return await self._ask(partial(self._get, key, span), key, _PAUSES)

    async def _get(self, key: str, span: slice = slice(None)) -> bytes | None:
        answer, body = await self._request("GET", key, _range_header(span))
        if answer.status == HTTPStatus.NOT_FOUND:
            return None
        is_only_the_span = answer.status == HTTPStatus.PARTIAL_CONTENT
        return body if is_only_the_span else body[span]

    async def _version(self, key: str) -> str:
        """Empty for a file that is absent or empty."""
        answer, _ = await self._ask(partial(self._request, "HEAD", key, {}), key, _PAUSES)
        if answer.status == HTTPStatus.NOT_FOUND or answer.content_length == 0:
            return ""
        return str([answer.headers.get(name) for name in ("ETag", "Last-Modified")])

    async def _request(self, method: str, key: str, headers: dict[str, str]) -> tuple[Any, bytes]:
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(sock_connect=_SECONDS_TO_CONNECT, sock_read=_SECONDS_OF_SILENCE)
        options = {"timeout": timeout, **self.files.kwargs}
        options["headers"] = options.get("headers", {}) | headers
        session = await self.files.set_session()
        async with session.request(method, f"{self.url}/{quote(key)}", **options) as answer:
            if answer.status != HTTPStatus.NOT_FOUND:
                answer.raise_for_status()
            return answer, await answer.read()

    async def present(self, keys: list[str]) -> set[str]:
        versions = await asyncio.gather(*map(self._version, keys))
        return {key for key, version in zip(keys, versions, strict=True) if version}

    async def versions(self, prefix: str) -> dict[str, str]:
        """Of the metadata, and of each array's first chunk as it is now."""
        metadata = {key: each for key, each in self._metadata.items() if key.startswith(prefix)}
        chunks = [_first_chunk(key, each) for key, each in metadata.items() if _is_array(key, each)]
        found = await asyncio.gather(*map(self._version_unless_denied, chunks))
        of_metadata = {key: json.dumps(each, sort_keys=True) for key, each in metadata.items()}
        return of_metadata | dict(zip(chunks, found, strict=True))

    async def _version_unless_denied(self, key: str) -> str:
        """A chunk that was denied from the first matters only if its array is read."""
        try:
            version = await self._version(key)
        except _Denied:
            if key in self._once_allowed:
                raise
            return ""
        self._once_allowed.add(key)
        return version

    def _explained(self, error: Exception, key: str) -> Exception:
        from aiohttp import ClientResponseError

        if not isinstance(error, ClientResponseError):
            return self._failed(type(error).__name__)
        cause = f"status {error.status} for {key}"
        is_denied = error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        if not is_denied:
            return self._failed(cause)
        denied = self._denied(cause)
        return denied if is_metadata(key) else _Denied(f"{denied} {_OR_IT_IS_ABSENT}")


def _range_header(span: slice) -> dict[str, str]:
    if span.start is None:
        return {}
    if span.start < 0:
        return {"Range": f"bytes={span.start}"}
    last = "" if span.stop is None else span.stop - 1
    return {"Range": f"bytes={span.start}-{last}"}


def _unconsolidated(at_the_top: dict[str, bytes]) -> dict[str, Any]:
    """Each metadata file's content, from the store's summary of them. Nothing if it has none."""
    files = {}
    if _V3_METADATA not in at_the_top:
        files = json.loads(at_the_top.get(_V2_SUMMARY, "{}")).get("metadata", {})
    elif summary := (root := json.loads(at_the_top[_V3_METADATA])).get(_SUMMARY):
        files = {f"{path}/{_V3_METADATA}": node for path, node in summary["metadata"].items()}
        files[_V3_METADATA] = root
    for metadata in files.values():
        metadata.pop(_SUMMARY, None)  # an inner group's is empty, and would hide its members
    return files


def _is_array(key: str, metadata: dict[str, Any]) -> bool:
    return key.endswith(".zarray") or metadata.get("node_type") == "array"


def _first_chunk(key: str, metadata: dict[str, Any]) -> str:
    """The key of that chunk of the array whose metadata these are."""
    zeros = ["0"] * len(metadata["shape"])
    encoding = metadata.get("chunk_key_encoding", {})
    if encoding.get("name") == "default":
        name = encoding.get("configuration", {}).get("separator", "/").join(["c", *zeros])
    else:
        separator = encoding.get("configuration", {}).get("separator")
        name = (separator or metadata.get("dimension_separator") or ".").join(zeros or ["0"])
    return f"{key.rpartition('/')[0]}/{name}"
