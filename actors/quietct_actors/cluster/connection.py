"""Starting a private Ray on this machine, or joining a user's cluster."""

import gc
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from unittest.mock import patch

from quietct.errors import QuietctError
from quietct.methods import DEFAULT
from quietct_actors.cluster.guard import guard_ray
from quietct_actors.cluster.template import Template, start_template

if TYPE_CHECKING:
    from quietct_actors.cluster.workers import Workers


@dataclass(frozen=True)
class Cluster:
    """Where to run: on the Ray at `address`, or else on a private one."""

    address: str | None = None
    workers: int | None = None
    task_timeout_s: float = 600.0
    template: Template | None = None

    @contextmanager
    def warming(self, method: str) -> Iterator["Cluster"]:
        """This cluster, with a private Ray's workers loading `method` ahead of `connect`."""
        if self.address or self.template:
            yield self
        else:
            with start_template(method) as template:
                yield replace(self, template=template)


@contextmanager
def connect(cluster: Cluster) -> Iterator["Workers"]:
    """Use this on the main thread: Ray's processes die with the thread that started them."""
    guard_ray(private=not cluster.address)
    with ExitStack() as stack:
        template = stack.enter_context(cluster.warming(DEFAULT)).template
        from quietct_actors.cluster.private_ray import private_ray
        from quietct_actors.cluster.workers import Workers

        # Ray would print a dying node's log to stdout, and take over the handling of SIGTERM.
        for unwanted in ("worker.print_to_stdstream", "utils.set_sigterm_handler"):
            stack.enter_context(patch(f"ray._private.{unwanted}", lambda *_, **__: None))
        alive = None
        if cluster.address:
            stack.enter_context(_joined_ray(cluster.address))
        elif template:
            alive = stack.enter_context(private_ray(cluster.workers, template))
        # All that was imported stays, and searches for garbage need not go through it.
        gc.freeze()
        yield Workers(cluster.workers, cluster.task_timeout_s, alive)


@contextmanager
def _joined_ray(address: str) -> Iterator[None]:
    import ray
    from ray.exceptions import RayError

    if "://" in address or address == "local":
        raise QuietctError(f"--address is {address}: give HOST:PORT of the head node, or auto")
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RayError, RuntimeError, ValueError) as error:
        raise QuietctError(
            f"cannot join Ray at {address} ({str(error).splitlines()[0]}): run this on one of its "
            "nodes, with RAY_AUTH_MODE and RAY_AUTH_TOKEN set as they are for the cluster"
        ) from error
    try:
        yield
    finally:
        ray.shutdown()
