"""The largest input that is taken. Claims are checked against these before anything is read."""

from quietct.sources.files import Damaged

MAX_SIDE = 4096
MAX_SLICES = 32_000
MAX_HEADER_BYTES = 2**27
MAX_CHUNK_BYTES = 2**29
MAX_ZIP_ENTRY_BYTES = 2**36


def check_shape(slices: int, rows: int, columns: int) -> None:
    if min(slices, rows, columns) < 1:
        raise Damaged(f"claims {slices} slices of {rows}x{columns}, which is no image")
    if max(rows, columns) > MAX_SIDE:
        raise Damaged(f"claims slices of {rows}x{columns}, past the limit of {MAX_SIDE} a side")
    if slices > MAX_SLICES:
        raise Damaged(f"claims {slices:,} slices, past the limit of {MAX_SLICES:,} in a scan")


def check_bytes(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise Damaged(f"claims {what} of {size:,} bytes, past the limit of {limit:,}")
