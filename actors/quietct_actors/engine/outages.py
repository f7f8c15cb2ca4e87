"""Telling a fault of the storage, which passes, from a fault of the program."""

import sqlite3

from quietct.storage import storage_faults


def is_of_storage(error: Exception) -> bool:
    return isinstance(error, (*storage_faults(), sqlite3.OperationalError))


def cause_of(error: BaseException) -> str:
    """Without the error's own text, which may hold a path."""
    return getattr(error, "strerror", None) or type(error).__name__
