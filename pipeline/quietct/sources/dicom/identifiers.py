"""Blanking a patient's identifiers out of free text, however they were typed into it."""

import re
import unicodedata
from itertools import permutations

BLANK = "…"
# A shorter word is more likely a part of another, as Li is of Liver.
_SURELY_NO_PART = 5
_MOST_NAMES = 5
# Letters that forms and keyboards spell in more than one way.
_SPELLINGS = {
    "ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae", "œ": "oe", "þ": "th",
}  # fmt: skip
_STROKED = str.maketrans("øłđðıæœ", "olddiao")
_GAP = r"[\W_]*"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_OTHER_MONTHS = {3: "|mrz", 5: "|mai", 10: "|okt", 12: "|dez"}


def blank_identifiers(
    text: str, name: str, patient_id: str, birth_date: str, accession: str
) -> str:
    """`text` without the name, the ID, the birth date and the accession number.

    Case, accents, spacing, punctuation and the order of names or of a date's parts do not matter.

    >>> blank_identifiers("Liver LiAnn 3.2.1961", "Li^Ann", "", "19610203", "")
    'Liver … …'
    """
    if not text:
        return text
    # Each letter of `plain` is traced to the one of `text` that it stands for.
    traced = [(letter, at) for at, typed in enumerate(text) for letter in _plain(typed)]
    plain = "".join(letter for letter, _ in traced)
    hidden: set[int] = set()
    for pattern in (
        *_names(name),
        *_numbers(patient_id),
        *_numbers(accession),
        *_dates(birth_date),
    ):
        for match in re.finditer(pattern, plain):
            hidden.update(range(traced[match.start()][1], traced[match.end() - 1][1] + 1))
    kept = "".join("\0" if at in hidden else typed for at, typed in enumerate(text))
    return re.sub("\0+", BLANK, kept)


def _plain(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text.casefold().translate(_STROKED))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _spelled(word: str) -> str:
    """A pattern for a word in its usual spellings, with anything but letters among its own."""
    word = unicodedata.normalize("NFC", word).casefold()
    for long in set(_SPELLINGS.values()) - {"th"}:
        word = word.replace(long, next(k for k, v in _SPELLINGS.items() if v == long))
    ways = (
        f"(?:{_SPELLINGS[letter]}|{_plain(letter)})"
        if letter in _SPELLINGS
        else _GAP.join(map(re.escape, _plain(letter)))
        for letter in word
        if letter.isalnum()
    )
    return _GAP.join(ways)


def _standing_alone(pattern: str, word: str) -> str:
    letters = [letter for letter in _plain(word) if letter.isalnum()]
    if len(letters) >= _SURELY_NO_PART or not "".join(letters).isascii():
        return pattern
    kind = r"\d" if word.isdigit() else r"[^\W\d_]"
    return rf"(?<!{kind}){pattern}(?!{kind})"


def _names(name: str) -> list[str]:
    words = [word for word in re.split(r"[\^=, ]+", name) if _spelled(word)]
    words += [part for word in words if "-" in word for part in word.split("-") if _spelled(part)]
    words = list(dict.fromkeys(words))
    alone = [_standing_alone(_spelled(word), word) for word in words if len(word) > 1]
    # Short names are known by their company: another name, or its initial.
    parts = dict.fromkeys(part for word in words[:_MOST_NAMES] for part in (word, word[0]))
    together = [
        _standing_alone(_GAP.join(map(_spelled, pair)), "".join(pair))
        for pair in permutations(filter(_spelled, parts), 2)
        if set(pair) <= set(words) or len("".join(pair)) > 3
    ]
    return alone + together


def _numbers(identifier: str) -> list[str]:
    """The whole of it, its words, and a long number in it without its leading zeros."""
    long_numbers = [run.lstrip("0") for run in re.findall(r"\d+", identifier)]
    words = {identifier, *identifier.split(), *(run for run in long_numbers if len(run) >= 4)}
    return [
        _standing_alone(_spelled(word), word) for word in words if len(word) > 1 and _spelled(word)
    ]


def _dates(date: str) -> list[str]:
    parts = re.fullmatch(r"(\d\d)(\d\d)\W?(0[1-9]|1[0-2])\W?(\d\d)", date)
    if not parts:
        return _numbers(date)
    century, year, month, day = parts.groups()
    number = int(month)
    named = f"(?:{_MONTHS[number - 1]}{_OTHER_MONTHS.get(number, '')})[a-z]*"
    years = f"(?:{century})?{year}"
    months, days = f"(?:0?{number}|{named})", f"0?{int(day)}(?:st|nd|rd|th)?"
    gap = r"(?:(?:[\W_年月]|of)+|(?<=[a-z])|(?=[a-z]))"
    orders = (years, months, days), (days, months, years), (months, days, years)
    unspaced = years + month + day, day + month + years, month + day + years
    forms = (*map(gap.join, orders), *unspaced)
    return [century + year + month + day, *(rf"(?<!\d){form}(?!\d)" for form in forms)]
