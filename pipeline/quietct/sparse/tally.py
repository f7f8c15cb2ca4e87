"""How many signals this process has coded, for throughput metrics."""

import threading

_lock = threading.Lock()
_coded = 0


def count_coded(signals: int) -> None:
    global _coded
    with _lock:
        _coded += signals


def patches_coded() -> int:
    """The running total. The difference around a piece of work is what it coded."""
    return _coded
