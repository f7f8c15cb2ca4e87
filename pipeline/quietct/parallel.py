"""Sharing out work: cutting slices into slabs, and mapping a function over them side by side."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from itertools import pairwise
from typing import Any, Protocol

_REQUESTS_IN_FLIGHT = 16


class ParallelMap(Protocol):
    """A `map` that may run its calls side by side, and gives their results in order."""

    def __call__[T, R](self, function: Callable[[T], R], items: Iterable[T], /) -> Iterable[R]: ...


def usable_cores() -> int:
    """Within CPU affinity and a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def cut_slabs(slices: range, longest: int, workers: int) -> list[range]:
    """Even parts of at most `longest` slices: as few as give every worker the same number.

    >>> cut_slabs(range(10), longest=4, workers=2)
    [range(0, 2), range(2, 5), range(5, 7), range(7, 10)]
    """
    rounds = -(-len(slices) // (max(longest, 1) * workers))
    count = min(rounds * workers, len(slices))
    edges = (len(slices) * part // max(count, 1) for part in range(count + 1))
    return [slices[start:stop] for start, stop in pairwise(edges)]


def in_order[T, R](submit: Callable[[T], Future[R]], items: Iterable[T], ahead: int) -> Iterator[R]:
    """The result of each item. Unlike `Executor.map`, this takes only `ahead` items in advance."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(submit(item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def thread_map[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    workers: int = _REQUESTS_IN_FLIGHT,
    initializer: Callable[[], object] | None = None,
) -> Iterator[R]:
    """A `ParallelMap` on threads. The default number suits calls that wait for storage."""
    pool = ThreadPoolExecutor(workers, initializer=initializer)
    try:
        yield from in_order(lambda item: pool.submit(function, item), items, 2 * workers)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's BLAS on the calling thread, as a context or a decorator.

    A threaded sum rounds differently, and our products are too small to gain from it. The OpenMP
    build of OpenBLAS also crashes in a forked process, such as a DataLoader's worker, if it asks
    for threads that its parent had.
    """
    with limit_blas():
        yield


def limit_blas() -> AbstractContextManager[object]:
    """`one_blas_thread` from now on. A new thread needs it: OpenMP keeps a limit for each."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1)
    return limit


@cache
def _thread_pools() -> Any:
    import numpy  # noqa: F401 (the controller sees only what is loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def numeric_map(workers: int) -> ParallelMap:
    """`thread_map` for work that uses BLAS. Use it inside `one_blas_thread`."""
    return partial(thread_map, workers=workers, initializer=limit_blas)


def in_background[R](function: Callable[[], R]) -> Future[R]:
    """Call `function` on a thread that, unlike a pool's, does not keep the process from ending."""
    future: Future[R] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # noqa: BLE001 (raised by whoever asks for the result)
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
