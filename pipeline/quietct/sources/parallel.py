"""Surveying batches of files side by side."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import TypeVar

from joblib import cpu_count

from quietct.sources.child import Children

T = TypeVar("T")
R = TypeVar("R")

# Starting children takes about as long as reading this many batches.
_BATCHES_BEFORE_CHILDREN = 8
# Past this the one process that lists and files the headers cannot keep up.
_MOST_CHILDREN = 6
_REQUESTS_IN_FLIGHT = 16


def in_children(function: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
    """For local files, where parsing takes the time."""
    batches = iter(batches)
    yield from map(function, islice(batches, _BATCHES_BEFORE_CHILDREN))
    with closing(Children()) as children:
        workers = min(cpu_count(), _MOST_CHILDREN)
        yield from in_threads(lambda batch: children.call(function, batch), batches, workers)


def in_threads(
    function: Callable[[T], R], batches: Iterable[T], workers: int = _REQUESTS_IN_FLIGHT
) -> Iterator[R]:
    """For remote files, where waiting does. `Executor.map` would list the whole archive first."""
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for batch in batches:
            pending.append(pool.submit(function, batch))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
