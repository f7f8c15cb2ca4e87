"""tqdm, with a lock between threads only.

Its own lock is between processes. That starts a second Python to track it, which warns of a leak
when a command is stopped.
"""

import threading

from tqdm import tqdm

__all__ = ["tqdm"]

tqdm.set_lock(threading.RLock())
