"""The container that we save in: named arrays and JSON. See docs/file-format.md."""

from __future__ import annotations

import io
import json
import math
import os
import secrets
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeGuard

import numpy as np
import xxhash

MAGIC = b"CSLSIDX\n"
VERSION = 2
_PREFIX = struct.Struct("<8sQQQ16s")  # magic, version, directory offset and size, checksum
_ALIGNMENT = 64
_READ_BYTES = 1 << 19
_MAX_DIRECTORY = 1 << 20
_KINDS = "biuf"

File = str | os.PathLike[str] | IO[bytes]


class DamagedFileError(ValueError):
    def __init__(self, source: object, reason: str) -> None:
        super().__init__(f"{source} is damaged: {reason}; restore it from a copy or fit again")


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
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
        if np.dtype(dtype).kind not in _KINDS:
            raise TypeError(f"{name} cannot be saved as {np.dtype(dtype)}; convert it to float32")
        self._write(bytes(-self._file.tell() % _ALIGNMENT))
        offset, dtype = self._file.tell(), np.dtype(dtype)
        yield self._write
        rows = (self._file.tell() - offset) // max(dtype.itemsize * math.prod(row_shape), 1)
        self._sections[name] = {"offset": offset, "dtype": dtype.str, "shape": [rows, *row_shape]}

    def array(self, name: str, array: np.ndarray) -> None:
        with self.section(name, array.dtype, array.shape[1:]) as write:
            write(array)
        self._sections[name]["shape"] = array.shape  # its rows may be empty

    def finish(self, settings: dict[str, Any]) -> None:
        directory = json.dumps({"settings": settings, "sections": self._sections}).encode()
        if len(directory) > _MAX_DIRECTORY:
            raise ValueError("a file cannot list so many arrays; join them into fewer attachments")
        offset = self._file.tell()
        self._write(directory)
        self._file.seek(0)
        self._file.write(
            _PREFIX.pack(MAGIC, VERSION, offset, len(directory), self._digest.digest())
        )


def is_ours(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def is_path(file: Any) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(file, str | bytes | os.PathLike)


def name_of(file: File) -> str:
    """For messages."""
    return os.fsdecode(file) if is_path(file) else str(getattr(file, "name", "the stream"))


def _as_stream(file: Any, call: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, call):
        raise TypeError(f"expected a path or a file opened in binary mode, got {file!r}")
    return file


@contextmanager
def writing(file: File) -> Iterator[Writer]:
    """Nothing reaches a path or a stream until the whole file is written."""
    if is_path(file):
        with replacing(file) as partial:
            yield Writer(partial)
        return
    stream = _as_stream(file, "write")
    with tempfile.SpooledTemporaryFile(1 << 26) as partial:  # the stream may be unable to seek
        yield Writer(partial)
        partial.seek(0)
        shutil.copyfileobj(partial, stream)


def read(file: File, mmap: bool = False) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The verified settings, with the format's "version", and the sections.

    Each section is an array of its own, or with `mmap` a view of the file.
    """
    if not is_path(file):
        if mmap:
            raise ValueError("mmap=True needs a path, not a file object")
        return _parse(io.BytesIO(_as_stream(file, "read").read()), name_of(file), False)
    with open(file, "rb") as opened:
        return _parse(opened, name_of(file), mmap)


def _parse(file: Any, source: str, mmap: bool) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    version, offset, size, checksum = _header(file, source)
    mapped = np.asarray(np.memmap(file, np.uint8, "r")) if mmap else None
    digest, position, sections = xxhash.xxh3_128(), _PREFIX.size, {}

    def advance(stop: int) -> np.ndarray:
        nonlocal position
        if not position <= stop <= offset:
            raise ValueError("a section does not fit the file")
        piece = np.zeros(stop - position, np.uint8) if mapped is None else mapped[position:stop]
        for start in range(0, len(piece), _READ_BYTES):  # hashed while it is in the cache
            part = piece[start : start + _READ_BYTES].data
            if mapped is None:
                file.readinto(part)
            digest.update(part)
        position = stop
        return piece

    file.seek(offset)
    text = file.read(size)
    file.seek(position)
    try:
        directory = json.loads(text)
        for name, entry in directory["sections"].items():
            dtype, shape = np.dtype(entry["dtype"]), entry["shape"]
            if dtype.kind not in _KINDS:
                raise ValueError("a section does not hold numbers")
            advance(entry["offset"])
            piece = advance(position + math.prod(shape) * dtype.itemsize)
            sections[name] = piece.view(dtype).reshape(shape)
        advance(offset)
        settings = directory["settings"] | {"version": version}
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError) as error:
        raise DamagedFileError(source, f"its directory is unreadable ({error})") from None
    digest.update(text)
    if digest.digest() != checksum:
        raise DamagedFileError(source, "its checksum does not match")
    return settings, sections


def _header(file: IO[bytes], source: str) -> tuple[int, int, int, bytes]:
    prefix, length = file.read(_PREFIX.size), file.seek(0, os.SEEK_END)
    if not prefix.startswith(MAGIC):
        raise ValueError(f"{source} is not a csls_rerank file, or its start is damaged")
    if len(prefix) < _PREFIX.size:
        raise DamagedFileError(source, "it is truncated")
    _, version, offset, size, checksum = _PREFIX.unpack(prefix)
    if version > VERSION:
        raise ValueError(
            f"{source} has format version {version}, newer than the {VERSION} that this release "
            "reads; upgrade csls-rerank"
        )
    if offset + size != length:
        raise DamagedFileError(
            source, f"it is truncated or padded ({length} bytes, expected {offset + size})"
        )
    if version < 1 or size > _MAX_DIRECTORY:
        raise DamagedFileError(source, "its header is impossible")
    return version, offset, size, checksum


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
