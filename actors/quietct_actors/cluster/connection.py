"""Starting a private Ray on this machine, or joining a user's cluster."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quietct.engine.executor import TASK_TIMEOUT_S
from quietct.errors import QuietctError
from quietct.parallel import in_background

if TYPE_CHECKING:
    from quietct_actors.cluster.ray_executor import RayExecutor


@dataclass(frozen=True)
class Cluster:
    """Where to run: on the Ray at `address`, or on this machine if that is None or `local`.

    A private Ray's processes run with `niceness`.
    """

    address: str | None = None
    workers: int | None = None
    task_timeout_s: float = TASK_TIMEOUT_S
    niceness: int = 0

    @property
    def is_private(self) -> bool:
        return self.address in (None, "local")


@contextmanager
def connect(cluster: Cluster) -> Iterator[RayExecutor]:
    """Ray prints a dying node's log to `sys.stdout`, so that is shut until this ends."""
    from quietct_actors.cluster.guard import guard_ray
    from quietct_actors.cluster.private_ray import private_ray

    if "://" in (cluster.address or ""):
        raise QuietctError(
            f"--address is {cluster.address}: give HOST:PORT of the head node, auto or local"
        )
    guard_ray(cluster.is_private)
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(stack.enter_context(Path(os.devnull).open("w"))))
        private = None
        if cluster.is_private:
            private = stack.enter_context(private_ray(cluster.workers, cluster.niceness))
        import ray

        from quietct_actors.cluster.ray_executor import RayExecutor

        if private:
            _join(private.wait_for_address(), _node_ip_address="127.0.0.1")
        else:
            _join(str(cluster.address))

        @stack.push
        def leave(fault: type[BaseException] | None, *_: object) -> None:
            # Ray's shutdown takes this process down if its raylet is dead, or if an answer to an
            # interrupted task arrives meanwhile. An interrupted command ends at once anyway.
            if fault is not KeyboardInterrupt and (not private or private.is_alive()):
                ray.shutdown()

        # All that was imported stays, and searches for garbage need not go through it.
        gc.freeze()
        yield RayExecutor(cluster.workers, cluster.task_timeout_s, private)


def _join(address: str, **options: Any) -> None:
    import ray
    from ray.exceptions import RayError

    options |= {"log_to_driver": False, "logging_level": logging.ERROR}
    try:
        # On the main thread, Ray would be deaf to signals meanwhile, and take over SIGTERM.
        in_background(lambda: ray.init(address, **options)).result()
    except (OSError, RayError, RuntimeError, ValueError) as error:
        raise QuietctError(
            f"cannot join Ray at {address} ({str(error).splitlines()[0]}): run this on one of its "
            "nodes, with RAY_AUTH_MODE and RAY_AUTH_TOKEN set as they are for the cluster"
        ) from error
