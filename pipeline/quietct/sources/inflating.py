"""Random access to gzip streams, deflate streams and the members of zips.

The standard library starts again from the top at each backward seek, so that reading a long scan
slab by slab would take quadratic time.
"""

import io
import zipfile
from bisect import bisect_right
from typing import IO, Any, NamedTuple, Self

from zlib_ng import zlib_ng

# zlib's `wbits` for each kind of stream.
GZIP, GZIP_OR_ZLIB, DEFLATE, STORED = 31, 47, -15, 0
_BLOCK = 2**16
# A checkpoint holds about 40 KB.
_CHECKPOINT_BYTES = 2**24


class Checkpoint(NamedTuple):
    inflated: int
    deflated: int
    state: Any
    crc: int = 0


class _Copier:
    """Stands in for a decompressor over a member that is stored as it is."""

    eof, unused_data, unconsumed_tail = False, b"", b""

    def decompress(self, data: bytes, most: int) -> bytes:
        self.unconsumed_tail = data[most:]
        return data[:most]

    def copy(self) -> Self:
        return type(self)()


class Inflating(io.RawIOBase):
    """The inflated bytes of `stream`, from where it stands.

    `checkpoints` is filled while reading, and may be passed to later readers of the same bytes.
    A zip's `member` gives the length and the checksum that the bytes must have.
    """

    def __init__(
        self,
        stream: IO[bytes],
        kind: int,
        checkpoints: dict[int, Checkpoint],
        member: zipfile.ZipInfo | None = None,
    ) -> None:
        self._stream, self._kind, self._checkpoints = stream, kind, checkpoints
        self._wanted, self.member = 0, member
        state = _Copier() if kind == STORED else zlib_ng.decompressobj(kind)
        self._resume(checkpoints.setdefault(0, Checkpoint(0, stream.tell(), state)))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("the length of a compressed stream is unknown")
        self._wanted = offset + (self._wanted if whence == io.SEEK_CUR else 0)
        return self._wanted

    def readinto(self, buffer: Any) -> int:
        if self._wanted != self._at:
            known = sorted(self._checkpoints)
            nearest = known[bisect_right(known, self._wanted) - 1]
            if not nearest <= self._at <= self._wanted:
                self._resume(self._checkpoints[nearest])
        while self._at < self._wanted:
            if not self._inflate(self._wanted - self._at):
                return 0
        data = self._inflate(len(buffer))
        buffer[: len(data)] = data
        self._wanted = self._at
        return len(data)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self._at, self._state, self._input = checkpoint.inflated, checkpoint.state.copy(), b""
        self._crc = checkpoint.crc
        self._stream.seek(checkpoint.deflated)

    def _inflate(self, most: int) -> bytes:
        most = min(most, _CHECKPOINT_BYTES - self._at % _CHECKPOINT_BYTES)
        if self.member:
            most = min(most, self.member.file_size - self._at)
        data = b""
        while most and not data:
            self._input = self._input or self._stream.read(_BLOCK)
            if self._state.eof:
                if self._kind == DEFLATE or not self._input.startswith(b"\x1f"):
                    return b""
                self._state = zlib_ng.decompressobj(self._kind)
            starved = not self._input
            data = self._state.decompress(self._input, most)
            self._input = self._state.unused_data or self._state.unconsumed_tail
            if starved and not data and not self._state.eof:
                raise EOFError("its compressed data is cut off")
        self._at += len(data)
        if self.member:
            self._crc = zlib_ng.crc32(data, self._crc)
            if self._at == self.member.file_size and self._crc != self.member.CRC:
                raise zipfile.BadZipFile("bad CRC-32")
        if self._at % _CHECKPOINT_BYTES == 0:
            taken = self._stream.tell() - len(self._input)
            self._checkpoints[self._at] = Checkpoint(self._at, taken, self._state.copy(), self._crc)
        return data
