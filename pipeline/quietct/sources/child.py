"""Calling a function in a child process, so that a crash or a hang costs only that call.

The standard pools will not do: they import the caller's main module again, lose every call in
flight when one worker dies, and outlive a killed parent. These children end when their pipe closes.
"""

import atexit
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from itertools import chain, islice
from typing import Any

from quietct.errors import QuietctError
from quietct.parallel import thread_map, usable_cores

# A second crash, in a fresh process, shows that the call was the cause.
_ATTEMPTS = 2
# Starting children takes about as long as reading this many batches of headers.
_BATCHES_BEFORE_CHILDREN = 8
# Past this the one process that lists and files the headers cannot keep up.
_MOST_CHILDREN = 6


class Crashed(QuietctError):  # noqa: N818
    """The child died during a call."""


class Children:
    """Child processes, started as they are needed: one for each thread that is calling."""

    def __init__(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []

    def call[R](
        self, function: Callable[..., R], *arguments: Any, limit_s: float | None = None
    ) -> R:
        for attempt in range(_ATTEMPTS):
            child = _start() if attempt else self._take()
            assert child.stdin
            assert child.stdout
            answered = False
            try:
                pickle.dump((function, arguments, limit_s), child.stdin)
                child.stdin.flush()
                result: R
                result, error = pickle.load(child.stdout)
                answered = True
            except EOFError, BrokenPipeError, pickle.UnpicklingError:
                continue
            finally:
                (self._idle.append if answered else _stop)(child)
            if error:
                raise error
            return result
        raise Crashed(f"a child process ended with status {child.returncode}")

    def close(self) -> None:
        while self._idle:
            _stop(self._idle.pop())

    def _take(self) -> subprocess.Popen[bytes]:
        try:
            return self._idle.pop()
        except IndexError:
            return _start()


def process_map[T, R](function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
    """`thread_map` through children, for parsing that holds the GIL. It starts in this process."""
    batches = iter(batches)
    yield from map(function, islice(batches, _BATCHES_BEFORE_CHILDREN))
    for first in batches:
        with closing(Children()) as children:
            workers, rest = min(usable_cores(), _MOST_CHILDREN), chain([first], batches)
            yield from thread_map(lambda batch: children.call(function, batch), rest, workers)


def shared_children() -> Children:
    """The children that this process keeps until it ends."""
    return _children_of(os.getpid())


@cache
def _children_of(pid: int) -> Children:
    children = Children()
    atexit.register(children.close)
    return children


def _start() -> subprocess.Popen[bytes]:
    paths = os.pathsep.join(filter(None, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
    )


def _stop(child: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), child:
        child.kill()
    child.wait()


def serve() -> None:
    """The child's side: answer calls until the pipe closes."""
    # Ctrl-C is the parent's to handle, and must not look like a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    # Decoders print, and that must not land among the answers.
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        function, arguments, limit_s = pickle.load(sys.stdin.buffer)
        if limit_s:
            faulthandler.dump_traceback_later(limit_s, exit=True)
        answer: tuple[Any, Exception | None]
        try:
            answer = function(*arguments), None
        except Exception as error:  # noqa: BLE001 (the parent raises it)
            answer = None, error
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers)
        answers.flush()
