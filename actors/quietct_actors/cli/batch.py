"""A batch as the commands run it: shown on the console, on Ray if that is worth its start."""

import logging
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from quietct.engine.batch import Batch, BatchResult, existing, in_this_process
from quietct.engine.executor import Executor
from quietct.engine.job import Recipe
from quietct.engine.memory import reuse_freed_memory
from quietct.engine.store import open_store
from quietct.storage import Location, locate
from quietct_actors.cli.console import Console
from quietct_actors.cluster.connection import Cluster, connect

log = logging.getLogger(__name__)


def run_batch(
    inputs: Iterable[Location],
    out: Location,
    recipe: Recipe,
    cluster: Cluster,
    state: Path | None = None,
    metrics_port: int | None = None,
    **options: Any,
) -> BatchResult:
    """Denoise every scan under `inputs` that OUT lacks. `options` are `Batch`'s."""
    reuse_freed_memory()
    roots, console = existing(inputs), Console(out := locate(out))
    with ExitStack() as stack:
        store = stack.enter_context(open_store(out, state))
        if metrics_port is not None:
            from quietct.engine.metrics import Metrics

            options["metrics"] = metrics = Metrics()
            stack.enter_context(metrics.exported(metrics_port))
        listeners: dict[str, Any] = {"on_end": console.scan_ended, "on_files": console.count_files}
        batch = Batch(store, roots, recipe, **listeners, **options)
        stack.enter_context(console.showing(batch.engine.progress))
        if cluster.is_private:
            ended = batch.run(partial(_on_this_machine, cluster))
        else:
            log.info("Running on the Ray cluster at %s", cluster.address)
            joined = stack.enter_context(connect(cluster))
            joined.check_nodes(roots, out)
            # Its nodes read the headers too.
            ended = batch.run(
                lambda _: nullcontext(joined), joined.map if joined.cores > 1 else None
            )
    counts = ", ".join(f"{count} {state}" for state, count in sorted(console.counts.items()))
    aside = ended.set_aside.total()
    more = f". Files set aside: {aside} (`quietct inspect` says why)" if aside else ""
    log.info("Scans: %s%s", counts or "none in this shard", more)
    return ended


def _on_this_machine(cluster: Cluster, is_archive: bool) -> AbstractContextManager[Executor]:
    if is_archive or cluster.address:
        log.info("Running on a private Ray")
        return connect(cluster)
    log.info("Running in this process, as the job is small (--address local asks for Ray)")
    return in_this_process(cluster.workers, cluster.task_timeout_s)
