"""The words on a derived series: its description's template, and making text fit an attribute."""

import warnings
from string import Formatter

from pydicom.charset import convert_encodings, decode_bytes, encode_string

from quietct.sources.dicom.triage import DENOISED_PREFIX
from quietct.sources.findings import digest

TEMPLATE = f"{DENOISED_PREFIX} {{variant}} {{original}}"
LONGEST_BYTES = 64
_FIELDS = ("original", "variant", "method", "strength")
_LONGEST_OWN_WORDS = 32


def checked_template(template: str) -> str:
    """A template that says that the series is for research, and tells its variants apart.

    Raises:
        ValueError: If it is no template, or leaves too little room.

    >>> checked_template("{original} low noise")
    'DENOISED RESEARCH {original} low noise {variant}'
    """
    parts = list(Formatter().parse(template))
    fields = [(name, form or conversion) for _, name, form, conversion in parts if name is not None]
    if any(name not in _FIELDS or form for name, form in fields) or len({*fields}) < len(fields):
        raise ValueError(f"it can hold each of {{{'}, {'.join(_FIELDS)}}} once")
    if not (template.isascii() and template.isprintable()) or "\\" in template:
        raise ValueError("write it in plain ASCII, without a backslash")
    words = "".join(part[0] for part in parts)
    if "research" not in words.lower():
        template, words = f"{DENOISED_PREFIX} {template}", f"{DENOISED_PREFIX} {words}"
    if len(" ".join(words.split())) > _LONGEST_OWN_WORDS:
        raise ValueError(
            f"its own words can have {_LONGEST_OWN_WORDS} characters, of which "
            f"{DENOISED_PREFIX} takes some unless they say RESEARCH"
        )
    return template if "variant" in dict(fields) else f"{template} {{variant}}"


def series_description(
    template: str, original: bytes, character_set: bytes, **fields: str
) -> bytes:
    """A checked template, filled in. Only the source's own description is shortened to fit."""
    for form in (template, TEMPLATE):
        before, marked, after = " ".join(form.format(original="\0", **fields).split()).partition(
            "\0"
        )
        if (room := LONGEST_BYTES - len(before + after)) >= 0:
            break
    middle = shortened(original, character_set, room) if marked else b""
    joined = before.encode() + middle + (after if middle else after.lstrip()).encode()
    return joined.strip()[:LONGEST_BYTES]


def shortened(text: bytes, character_set: bytes, most_bytes: int) -> bytes:
    """Text with both of its ends, and between them a hash of the whole, if it is too long.

    It is never cut inside a character, and leaves no escape sequence open.

    >>> shortened(b"Thorax 1.0 Br40 3 inspiration", b"", 20)
    b'Thorax ~1f97~iration'
    """
    if len(text) <= most_bytes:
        return text
    names = [name.strip() for name in character_set.decode("latin-1").split("\\")]
    with warnings.catch_warnings(action="error"):
        try:
            encodings = convert_encodings(names)
            decoded = decode_bytes(text, encodings, set())
            encode_string(decoded, encodings)
        except UserWarning, LookupError, ValueError:
            # The character set is false, so the bytes are all that there is to go by.
            encodings, decoded = ["latin_1"], text.replace(b"\x1b", b"").decode("latin-1")
    mark = f"~{digest(text)[:4]}~"
    for kept in range(min(len(decoded), most_bytes - len(mark)), -1, -1):
        head, tail = decoded[: (kept + 1) // 2], decoded[len(decoded) - kept // 2 :]
        if len(short := encode_string(head + mark + tail, encodings)) <= most_bytes:
            return bytes(short)
    return b""
