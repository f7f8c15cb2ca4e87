"""Answering C-STORE straight from the socket, so that the PACS sets the pace of a retrieve.

pynetdicom passes each image through two polling threads and four pydicom datasets, which takes
longer than a PACS does to send it. It still opens and ends the association, and gets every message
but C-STORE and C-GET's progress. The layouts are those of PS3.8 9.3.5 and PS3.7 9.3.1.
"""

import struct
from collections.abc import Callable, Iterator

from pynetdicom.association import Association

from quietct_actors.network.association import IMPLEMENTATION_UID
from quietct_actors.pull.pacs import Receiver

_PDU, _PDV, _ELEMENT = struct.Struct(">BxI"), struct.Struct(">IBB"), struct.Struct("<HHI")
_P_DATA, _IS_COMMAND, _IS_LAST = 4, 1, 2
# Elements of a command, and their values.
_CLASS, _FIELD, _MESSAGE, _ANSWERED, _DATASET_TYPE, _STATUS, _INSTANCE = (
    0x0002, 0x0100, 0x0110, 0x0120, 0x0800, 0x0900, 0x1000,
)  # fmt: skip
_STORE_ANSWER, _GET_ANSWER, _NO_DATASET, _PENDING, _KEPT, _NOT_KEPT = (
    value.to_bytes(2, "little") for value in (0x8001, 0x8010, 0x0101, 0xFF00, 0x0000, 0xC000)
)
_NOT_STORAGE = "1.2.840.10008.1.1", "1.2.840.10008.5.1.4.1.2."
_MOST_BYTES = 2**32


class StoreResponder:
    """Takes the place of an association's `recv`, and hands each image to `receiver`.

    `on_data` is called for each part of an image, since a large one can be minutes in coming.
    """

    def __init__(
        self, association: Association, receiver: Receiver, on_data: Callable[[], None]
    ) -> None:
        transport = association.dul.socket
        assert transport
        self._association, self._receiver, self._on_data = association, receiver, on_data
        self._recv, self._send = transport.recv, transport.send
        self._syntaxes: dict[int, bytes] = {}
        self._passed_on = bytearray()
        self._command, self._dataset, self._size = b"", list[memoryview](), 0
        transport.recv = self._next_bytes  # type: ignore[method-assign]

    def _next_bytes(self, nr_bytes: int) -> bytearray:
        while not self._passed_on:
            head = self._recv(_PDU.size)
            if len(head) < _PDU.size:
                return head
            kind, length = _PDU.unpack(head)
            body = self._recv(length)
            try:
                is_taken = kind == _P_DATA and len(body) == length and self._take(memoryview(body))
            except (struct.error, KeyError) as error:
                raise ConnectionAbortedError("a message is malformed") from error
            if not is_taken:
                self._passed_on = head + body
        wanted, self._passed_on = self._passed_on[:nr_bytes], self._passed_on[nr_bytes:]
        return wanted

    def _take(self, body: memoryview) -> bool:
        """Deal with a P-DATA PDU, unless it is for pynetdicom. It holds parts of one message."""
        self._syntaxes = self._syntaxes or {
            int(one.context_id or 0): one.transfer_syntax[0].encode()
            for one in self._association.accepted_contexts
            if not str(one.abstract_syntax).startswith(_NOT_STORAGE)
        }
        for context, flags, fragment in _fragments(body):
            if context not in self._syntaxes:
                is_whole = flags == _IS_COMMAND | _IS_LAST and not self._association.dimse.message
                return is_whole and _is_progress(_parse(bytes(fragment)))
            self._on_data()
            self._size += len(fragment)
            if self._size > _MOST_BYTES:
                raise ConnectionAbortedError("an object is larger than a DICOM file can be")
            if flags & _IS_COMMAND:
                self._command += fragment
                continue
            self._dataset.append(fragment)
            if flags & _IS_LAST:
                self._store(context)
        return True

    def _store(self, context: int) -> None:
        request = _parse(self._command)
        content = b"".join([_file_start(request, self._syntaxes[context]), *self._dataset])
        self._command, self._dataset, self._size = b"", [], 0
        answer = {
            _CLASS: request[_CLASS],
            _FIELD: _STORE_ANSWER,
            _ANSWERED: request[_MESSAGE],
            _DATASET_TYPE: _NO_DATASET,
            _STATUS: _KEPT if self._receiver(content) else _NOT_KEPT,
            _INSTANCE: request[_INSTANCE],
        }
        elements = b"".join(_ELEMENT.pack(0, tag, len(v)) + v for tag, v in answer.items())
        command = _ELEMENT.pack(0, 0, 4) + struct.pack("<I", len(elements)) + elements
        item = _PDV.pack(len(command) + 2, context, _IS_COMMAND | _IS_LAST) + command
        self._send(_PDU.pack(_P_DATA, len(item)) + item)


def _fragments(body: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """The presentation context, the flags and the bytes of each item in a PDU."""
    while body:
        length, context, flags = _PDV.unpack_from(body)
        yield context, flags & 3, body[_PDV.size : 4 + length]
        body = body[4 + length :]


def _parse(command: bytes) -> dict[int, bytes]:
    elements, at = {}, 0
    while at < len(command):
        _, tag, length = _ELEMENT.unpack_from(command, at)
        at += _ELEMENT.size + length
        elements[tag] = command[at - length : at]
    return elements


def _is_progress(command: dict[int, bytes]) -> bool:
    found = [command.get(tag) for tag in (_FIELD, _STATUS, _DATASET_TYPE)]
    return found == [_GET_ANSWER, _PENDING, _NO_DATASET]


def _file_start(request: dict[int, bytes], syntax: bytes) -> bytes:
    """The preamble and the file meta of PS3.10 7.1."""
    uids = {
        2: request[_CLASS],
        3: request[_INSTANCE],
        0x10: syntax,
        0x12: IMPLEMENTATION_UID.encode(),
    }
    meta = struct.pack("<HH2s2xI2B", 2, 1, b"OB", 2, 0, 1)
    for number, value in uids.items():
        even = value + bytes(len(value) % 2)
        meta += struct.pack("<HH2sH", 2, number, b"UI", len(even)) + even
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(meta)) + meta
