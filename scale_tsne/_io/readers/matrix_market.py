"""The values of a .mtx file, whole or in pieces."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse as sp

_BYTES_PER_READ = 2**20
_BYTES_PER_PIECE = 2**23
_BEFORE_AN_EMPTY_LINE = re.compile(rb"\n(?=[ \t\r]*\n)")


class Header(NamedTuple):
    shape: tuple[int, int]
    n_lines: int
    """Of entries; 0 for a dense matrix, which cannot be read in pieces."""


def read_header(path: Path) -> Header:
    with _opened(path) as file:
        n_rows, n_columns, n_entries, form, *_ = scipy.io.mminfo(io.BytesIO(_top(file)))
    return Header((n_rows, n_columns), n_entries if form == "coordinate" else 0)


def read_whole(path: Path) -> sp.coo_matrix:
    with _opened(path) as file:
        return sp.coo_matrix(scipy.io.mmread(file), dtype=np.float32)


def read_pieces(path: Path, header: Header) -> Iterator[sp.coo_matrix]:
    """Matrices that add up to the whole. SciPy reads each stretch of lines as a file of its own."""
    n_entries = 0
    with _opened(path) as file:
        top = _top(file)
        banner, *_ = top.splitlines()
        lines_before = top.count(b"\n")
        while text := file.read(_BYTES_PER_PIECE) + file.readline():
            n_lines = _count_filled_lines(text)
            own_top = b"%s\n%d %d %d\n" % (banner, *header.shape, n_lines)
            with _lines_renumbered(by=lines_before - own_top.count(b"\n")):
                piece = scipy.io.mmread(io.BytesIO(own_top + text))
            yield sp.coo_matrix(piece, dtype=np.float32)
            n_entries += n_lines
            lines_before += text.count(b"\n")
    if n_entries != header.n_lines:
        raise ValueError(f"it has {n_entries:,} entries, and its header says {header.n_lines:,}")


def _top(file: io.BufferedIOBase) -> bytes:
    """The banner, the comments, and the line with the sizes."""
    lines = []
    for line in file:
        lines.append(line)
        if line.strip() and not line.lstrip().startswith(b"%"):
            break
    return b"".join(lines)


def _count_filled_lines(text: bytes) -> int:
    text = text.strip()
    return text.count(b"\n") + bool(text) - len(_BEFORE_AN_EMPTY_LINE.findall(text))


@contextmanager
def _lines_renumbered(by: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        message = re.sub(r"(?<=^Line )\d+", lambda number: str(int(number[0]) + by), str(error))
        raise ValueError(message) from None


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedIOBase]:
    """SciPy reads a plain file in one call, during which no signal is handled and no thread runs.

    Through Python it can be stopped, as a packed file can, and is as fast.
    """
    if path.suffix == ".gz":
        with gzip.open(path) as packed:
            yield packed
    else:
        with path.open("rb", buffering=0) as raw:
            yield io.BufferedReader(_ThroughPython(raw), _BYTES_PER_READ)


class _ThroughPython(io.RawIOBase):
    def __init__(self, file: io.RawIOBase) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        return self._file.readinto(buffer)
