"""Text files, however an editor or a spreadsheet has saved them."""

from bs4.dammit import UnicodeDammit


def decode_text(content: bytes) -> str:
    """A byte-order mark decides, and else the first of UTF-8 and Windows-1252 that fits."""
    if not content:
        return ""
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
