"""The container that an index is saved in: named arrays and JSON. See docs/file-format.md."""

from __future__ import annotations

import json
import math
import os
import secrets
import shutil
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

MAGIC = b"CSLSIDX\n"
VERSION = 1
_PREFIX = struct.Struct("<8sQQQ16s")  # magic, version, directory offset and size, checksum
_ALIGNMENT = 64
_MAX_DIRECTORY = 1 << 20


class DamagedFileError(ValueError):
    def __init__(self, source: object, reason: str) -> None:
        super().__init__(f"{source} is damaged: {reason}; restore it from a copy or fit again")


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._digest = file, xxhash.xxh3_128()
        self._sections: dict[str, Any] = {}
        file.write(bytes(_PREFIX.size))

    def _write(self, data: Any) -> None:
        if isinstance(data, np.ndarray):
            data = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        self._digest.update(data)
        self._file.write(data)

    @contextmanager
    def section(
        self, name: str, dtype: Any = np.uint8, row_shape: tuple[int, ...] = ()
    ) -> Iterator[Callable[[Any], None]]:
        """Yields a function that appends bytes or rows."""
        self._write(bytes(-self._file.tell() % _ALIGNMENT))
        offset, dtype = self._file.tell(), np.dtype(dtype)
        yield self._write
        rows = (self._file.tell() - offset) // (dtype.itemsize * math.prod(row_shape))
        self._sections[name] = {"offset": offset, "dtype": dtype.str, "shape": [rows, *row_shape]}

    def array(self, name: str, array: np.ndarray) -> None:
        with self.section(name, array.dtype, array.shape[1:]) as write:
            write(array)

    def finish(self, settings: dict[str, Any]) -> None:
        directory = json.dumps({"settings": settings, "sections": self._sections}).encode()
        offset = self._file.tell()
        self._write(directory)
        self._file.seek(0)
        self._file.write(
            _PREFIX.pack(MAGIC, VERSION, offset, len(directory), self._digest.digest())
        )


def is_ours(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def map_file(path: str | os.PathLike[str]) -> np.ndarray:
    with open(os.fspath(path), "rb") as file:
        empty = not os.fstat(file.fileno()).st_size
        return np.empty(0, np.uint8) if empty else np.memmap(file, np.uint8, "r")


def parse(content: np.ndarray, source: object) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The settings, and each section as a view of `content`."""
    if content[: len(MAGIC)].tobytes() != MAGIC:
        raise ValueError(f"{source} is not a csls_rerank index file, or its start is damaged")
    if len(content) < _PREFIX.size:
        raise DamagedFileError(source, "it is truncated")
    _, version, offset, size, checksum = _PREFIX.unpack(content[: _PREFIX.size].tobytes())
    if version > VERSION:
        raise ValueError(
            f"{source} has format version {version}, newer than the {VERSION} that this release "
            "reads; upgrade csls-rerank"
        )
    if offset + size != len(content):
        raise DamagedFileError(
            source, f"it is truncated or padded ({len(content)} bytes, expected {offset + size})"
        )
    if version < 1 or size > _MAX_DIRECTORY:
        raise DamagedFileError(source, "its header is impossible")
    if xxhash.xxh3_128_digest(content[_PREFIX.size :].data) != checksum:
        raise DamagedFileError(source, "its checksum does not match")
    try:
        directory = json.loads(content[offset:].tobytes())
        sections = {
            name: _view(content[:offset], **entry) for name, entry in directory["sections"].items()
        }
        return directory["settings"], sections
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamagedFileError(source, f"its directory is unreadable ({error})") from None


def _view(content: np.ndarray, offset: int, dtype: str, shape: list[int]) -> np.ndarray:
    kind = np.dtype(dtype)
    end = offset + math.prod(shape) * kind.itemsize
    if kind.kind not in "biuf" or min(offset, *shape) < 0 or end > len(content):
        raise ValueError("a section does not fit the file")
    return np.asarray(content[offset:end]).view(kind).reshape(shape)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once it is whole and on disk."""
    target = Path(path).resolve()  # writes through a symbolic link
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    partial = target.with_name(f".{target.name[:48]}.{secrets.token_hex(4)}.tmp")
    try:
        file = open(partial, "xb")  # noqa: SIM115
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    try:
        with file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    with suppress(OSError):  # not every system can sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
