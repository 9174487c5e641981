"""A zarr store at a URL, as it was when this process first looked at it in a visit."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import lru_cache
from typing import Any, NoReturn

import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zict import LRU

from scale_tsne._engine.storage.servers import Bucket, WebServer, is_metadata
from scale_tsne._engine.storage.urls import Url
from scale_tsne._errors import InputError

from .elements import Group

_VISITS_KEPT = 1024
_WHOLE = slice(None)

# Neighbouring blocks share a chunk, and several checks look at the first rows.
_recent_chunks: LRU[object, bytes] = LRU(2**25, {}, weight=lambda _, content: len(content))


def open_url(url: Url) -> Group:
    return _open_once(url, url.visit)


@lru_cache(_VISITS_KEPT)
def _open_once(url: Url, visit: str) -> Group:
    return zarr.open_group(RemoteStore(url), mode="r", use_consolidated=False)


class RemoteStore(Store):
    supports_listing = True
    supports_writes = supports_deletes = supports_partial_writes = False

    def __init__(self, url: Url) -> None:
        super().__init__(read_only=True)
        self.url = url
        self.server = Bucket(url) if url.protocol == "s3" else WebServer(url)
        self.missed: set[str] = set()
        """Chunks that a server without a listing turned out to lack, until they are checked."""
        self._metadata_keys = list(filter(is_metadata, self.server.keys))
        self._metadata: dict[str, bytes | None] = {}

    def __str__(self) -> str:
        return str(self.url)

    def __eq__(self, other: object) -> bool:
        return self is other

    def versions(self, prefix: str = "") -> dict[str, str]:
        return self.server.wait_for(self.server.versions, prefix)

    def present(self, folder: str, keys: Iterable[str]) -> set[str] | None:
        """Those of an array's chunks that are there. None while there is no reason to ask."""
        is_in_doubt = any(key.startswith(f"{folder}/") for key in self.missed.copy())
        if not (self.server.lists_chunks or is_in_doubt):
            return None
        found = self.server.wait_for(self.server.present, [f"{folder}/{key}" for key in keys])
        return {key.removeprefix(f"{folder}/") for key in found}

    async def get(self, key: str, prototype: Any, byte_range: ByteRequest | None = None) -> Any:
        if is_metadata(key):
            content = await self._get_metadata(key)
        else:
            content = await self._get_chunk(key, _span(byte_range))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def _get_metadata(self, key: str) -> bytes | None:
        """That of a whole slot, such as obs, is fetched at once."""
        if key not in self._metadata and key in self.server.keys:
            keys = [each for each in self._metadata_keys if _slot(each) == _slot(key)]
            contents = await asyncio.gather(*(self._fetch(each, _WHOLE) for each in keys))
            self._metadata.update(zip(keys, contents, strict=True))
        return self._metadata.get(key)

    async def _get_chunk(self, key: str, span: slice) -> bytes | None:
        name = (self.url.visit, key, span.start, span.stop)
        if content := _recent_chunks.get(name):
            return content
        content = await self._fetch(key, span)
        if content == b"":  # zarr 3.1 would read it as a shard of zeros
            raise InputError(
                f"{self.url} lacks the chunk {key}, whose file is empty. Copy the store again."
            )
        if content:
            _recent_chunks[name] = content
        elif not self.server.lists_chunks:
            self.missed.add(key)
        return content

    async def _fetch(self, key: str, span: slice) -> bytes | None:
        """From zarr's loop, in fsspec's."""
        request = self.server.fetch(key, span)
        loop = self.server.files.loop
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(request, loop))

    async def get_partial_values(
        self, prototype: Any, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self._fetch(key, _WHOLE) is not None

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """Only the metadata are listed, which is all that zarr needs to find a group's members."""
        for key in self._metadata_keys:
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = f"{prefix.strip('/')}/".lstrip("/")
        below = [key.removeprefix(folder) async for key in self.list_prefix(folder)]
        for name in sorted({key.partition("/")[0] for key in below}):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def _refuse_to_write(self, *_: object) -> NoReturn:
        raise PermissionError(f"{self.url} is only read.")

    set = delete = set_partial_values = _refuse_to_write  # zarr 3.1.0 demands the last too


def _slot(key: str) -> str:
    """Empty for the root's own files."""
    return key.partition("/")[0] if "/" in key else ""


def _span(request: ByteRequest | None) -> slice:
    if request is None:
        return _WHOLE
    if isinstance(request, RangeByteRequest):
        return slice(request.start, request.end)
    if isinstance(request, OffsetByteRequest):
        return slice(request.offset, None)
    return slice(-request.suffix, None)
