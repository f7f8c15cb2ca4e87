"""How a command that denoises logs, stops, and comes back when Ray dies."""

import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from quietct.engine.faults import ClusterLostError

log = logging.getLogger(__name__)
_SHORT_LIVES = "QUIETCT_SHORT_LIVES"
_SHORT_LIFE_S, _MOST_SHORT_LIVES = 60, 5


@contextmanager
def stoppable() -> Iterator[None]:
    """Inside this, Ctrl-C, SIGTERM and a closed terminal all end the command cleanly."""
    logging.basicConfig(format="%(message)s")
    for package in ("quietct", "quietct_actors"):
        logging.getLogger(package).setLevel(logging.INFO)
    stops = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        stops.append(signal.SIGHUP)
    received: list[int] = []

    def stop(number: int, _: FrameType | None) -> None:
        # A second signal must not interrupt the cleaning up after the first.
        if not received:
            received.append(number)
            raise KeyboardInterrupt

    start = time.monotonic()
    earlier = {number: signal.signal(number, stop) for number in stops}
    try:
        yield
    except KeyboardInterrupt:
        log.warning("Stopped. Run the same command again to resume.")
        sys.stdout.flush()
        # Threads may be stuck in storage that hangs, and would hold up a normal exit.
        os._exit(128 + (received[0] if received else signal.SIGINT))
    except ClusterLostError as error:
        _start_again(error, time.monotonic() - start)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _start_again(error: ClusterLostError, lived_s: float) -> None:
    short_lives = int(os.environ.get(_SHORT_LIVES, 0)) + 1 if lived_s < _SHORT_LIFE_S else 0
    if short_lives > _MOST_SHORT_LIVES:
        raise ClusterLostError(f"{error} {short_lives} times in a row: is memory short?") from None
    log.warning("%s: starting again where this run had got to", error)
    sys.stdout.flush()
    environment = os.environ | {_SHORT_LIVES: str(short_lives)}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
