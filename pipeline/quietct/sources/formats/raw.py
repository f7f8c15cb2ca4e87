"""Voxels that follow each other in a file, as NIfTI, MetaImage and NRRD store them."""

import io
import posixpath
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import IO, ClassVar, Self

import numpy as np
from isal import isal_zlib

from quietct.errors import InputError
from quietct.sources.files import (
    Damaged,
    SourceFile,
    check_ending,
    file_beside,
    inflated,
    is_inflated,
    open_stored,
    opened,
    read_exactly,
)
from quietct.sources.formats.volume_file import VolumeFile, Voxels
from quietct.sources.inflating import GZIP, GZIP_OR_ZLIB
from quietct.sources.limits import MAX_HEADER_BYTES, check_bytes

ZLIB = 15
OWN_MARK = "quietct: CT for research, not for diagnosis"
_LONGEST_TEXT_HEADER = 2**20


class RawFile(VolumeFile):
    """A format's `parse` sets `header`, and points `_data` and `_offset` at the first voxel.

    `_packing` says how the voxels are compressed, as zlib's `wbits`, or is None.
    """

    title: ClassVar[str]

    def __init__(self, file: SourceFile, stream: IO[bytes], stack: ExitStack) -> None:
        self.files = (file,)
        self._data, self._offset, self._stack = stream, 0, stack
        self._packing: int | None = None

    @classmethod
    @contextmanager
    def open(cls, file: SourceFile) -> Iterator[Self]:
        with opened(file) as stream, ExitStack() as stack:
            volume = cls(file, stream, stack)
            try:
                volume.parse(stream)
            except InputError:
                raise
            except (LookupError, OverflowError, TypeError, ValueError) as error:
                cause = f"no {error}" if isinstance(error, KeyError) else error
                raise Damaged(
                    f"has a damaged {cls.title} header ({cause}); export it again"
                ) from error
            yield volume

    @abstractmethod
    def parse(self, stream: IO[bytes]) -> None: ...

    def read(self, frames: range) -> Voxels:
        header = self.header
        size = prod(header.shape[1:]) * header.dtype.itemsize
        data = read_exactly(self._data, self._offset + frames.start * size, len(frames) * size)
        if frames.stop == header.volumes * header.shape[0]:
            check_ending(self._data)
        return np.frombuffer(data, header.dtype).reshape(len(frames), *header.shape[1:])

    def check_whole(self) -> None:
        check_bytes("a header", self._offset, MAX_HEADER_BYTES)
        file, needed = self.files[-1], self._offset + self._data_bytes
        # A whole file may have been gzipped, whatever its header says of its voxels.
        packed = self._packing or is_inflated(self._data)
        if not packed and file.size < needed:
            raise Damaged(
                f"is cut off: {file.size:,} of its {needed:,} bytes remain; copy it again"
            )
        if packed and not self._seems_whole(file, needed):
            read_exactly(self._data, needed - 1, 1)
            check_ending(self._data)

    @property
    def _data_bytes(self) -> int:
        return self.header.volumes * prod(self.header.shape) * self.header.dtype.itemsize

    def _seems_whole(self, file: SourceFile, size: int) -> bool:
        """Whether a gzip ends with this size, as a whole one of one member does."""
        with open_stored(file) as stream:
            return int.from_bytes(read_exactly(stream, file.size - 4, 4), "little") == size % 2**32

    def _detach(self, name: str) -> None:
        """Take the voxels from the file `name` beside the header."""
        path = posixpath.normpath(name.replace("\\", "/"))
        if name.split()[0] == "LIST" or re.search(r"%\d*[di].* \d+ +\d+", name):
            raise Damaged("spreads its voxels over many files; save it as one")
        if path.startswith(("/", "../")) or ":" in path:
            raise Damaged(f"keeps its voxels in another folder ({name}); save it as one file")
        self._data_name = path
        self.files = (self.files[0], file_beside(self.files[0], path))
        self._data, self._offset = self._stack.enter_context(open_stored(self.files[1])), 0

    def _inflate(self, packing: int) -> None:
        """Say that what starts at `_offset` is compressed."""
        self._data.seek(self._offset)
        self._data = inflated(self._data, GZIP_OR_ZLIB, self.files[-1])
        self._offset, self._packing = 0, packing


def header_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """The lines at the start of a file. After each, the stream stands at the next."""
    stream.seek(0)
    text = io.BytesIO(stream.read(_LONGEST_TEXT_HEADER))
    for line in text:
        stream.seek(text.tell())
        yield line


def write_voxels(
    stream: IO[bytes], blocks: Iterable[Voxels], packing: int | None, before: bytes = b""
) -> None:
    """Write `before` and then the blocks' bytes, as one gzip or zlib stream if `packing` says so.

    ISA-L packs noisy voxels as tightly as zlib's quickest level does, in a fraction of the time.
    """
    packer = isal_zlib.compressobj(2, wbits=packing or GZIP)
    pack = packer.compress if packing else lambda data: data
    stream.write(pack(before))
    for block in blocks:
        stream.write(pack(np.ascontiguousarray(block).view(np.uint8).ravel().data))
    if packing:
        stream.write(packer.flush())
