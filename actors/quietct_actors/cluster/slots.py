"""A bound on the tasks handed to Ray, which itself knows no priorities."""

import asyncio
import heapq
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

Priority = tuple[int, ...]


class Slots:
    """A semaphore that can be resized, and that serves the lowest priority first."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.taken = 0
        self._waiting: list[tuple[Priority, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    def resize(self, size: int) -> None:
        self.size = size
        while self._waiting and self.taken < self.size:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                self.taken += 1
                turn.set_result(None)

    @asynccontextmanager
    async def hold(self, priority: Priority) -> AsyncIterator[None]:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (priority, next(self._arrivals), turn))
        self.resize(self.size)
        try:
            await turn
            yield
        finally:
            self.taken -= not turn.cancelled()
            self.resize(self.size)
