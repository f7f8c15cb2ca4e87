"""An archive run: the engine, fed by discovery, until every scan has ended."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from quietct.errors import InputError
from quietct.sources.selection import Selection
from quietct.storage import locate, storage_faults
from quietct_actors.cluster.connection import Cluster, connect
from quietct_actors.cluster.recipe import Recipe
from quietct_actors.engine.archive import open_archive
from quietct_actors.engine.console import Console
from quietct_actors.engine.dispatch import Engine
from quietct_actors.engine.feeder import Feeder
from quietct_actors.engine.index_page import write_index

if TYPE_CHECKING:
    from quietct_actors.cluster.workers import Workers

log = logging.getLogger(__name__)
Location = str | PathLike[str] | UPath


@dataclass(frozen=True)
class Ended:
    results: list[str]
    failed: int


def denoise_archive(
    inputs: Iterable[Location],
    out: Location,
    recipe: Recipe,
    *,
    selection: Selection | None = None,
    cluster: Cluster | None = None,
    state: Path | None = None,
    retry_failed: bool = False,
    metrics_port: int | None = None,
) -> Ended:
    """Denoise every scan under `inputs` that OUT lacks. Call this on the main thread."""
    roots, cluster = [_existing(path) for path in inputs], cluster or Cluster()
    console = Console(out := locate(out))
    with ExitStack() as stack:
        archive = stack.enter_context(open_archive(out, state))
        engine = Engine(archive, console.scan_ended)
        if metrics_port is not None:
            stack.enter_context(engine.metrics.exported(metrics_port))
        archive.keep_model(recipe)
        feeder = Feeder(engine, roots, recipe, selection or Selection(), retry_failed)
        with console.showing(engine.progress):
            _run(engine, feeder, cluster, console)
        archive.wait_until_recorded()
        _sum_up(console, feeder)
        try:
            write_index(out, archive.ledger.records("done", "failed", "waiting", "running"))
        except storage_faults() as error:
            log.warning("index.html could not be written (%s): `quietct report` makes it", error)
    return Ended(console.results, console.counts["failed"])


def _run(engine: Engine, feeder: Feeder, cluster: Cluster, console: Console) -> None:
    """A joined cluster reads the headers too. Our own Ray starts only for a first scan to do."""
    with ExitStack() as stack:

        def get_workers() -> "Workers":
            workers = stack.enter_context(connect(cluster))
            workers.get_ready(feeder.recipe.method, feeder.inputs, engine.archive.out)
            return workers

        joined = get_workers() if cluster.address else None
        spread = joined.map if joined and joined.cores > 1 else None
        feeding = _in_background(lambda: feeder.feed(console.count_files, spread))
        feeding.add_done_callback(lambda _: engine.close())
        if joined or engine.wait_for_work():
            engine.run(joined or get_workers())
    try:
        feeding.result()
    except storage_faults() as error:
        raise InputError(f"cannot read the input ({error}): run again once it is back") from error


def _existing(location: Location) -> UPath:
    path = locate(location)
    try:
        path.fs.info(path.path)
    except FileNotFoundError:
        raise InputError(f"{location} does not exist: check the path") from None
    except storage_faults() as error:
        raise InputError(f"cannot read {location}: {error}") from error
    return path


def _in_background(function: Callable[[], object]) -> Future[object]:
    """Unlike an executor's thread, this one does not hold up a process that is told to stop."""
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:  # noqa: BLE001 (raised again by whoever asks for the result)
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _sum_up(console: Console, feeder: Feeder) -> None:
    aside = feeder.set_aside.total()
    if not console.counts:
        reasons = "; ".join(f"{n} {reason}" for reason, n in feeder.set_aside.most_common(3))
        raise InputError(
            f"no CT scan was found in {', '.join(map(str, feeder.inputs))}"
            + (f" (files set aside: {reasons}). `quietct inspect` lists them" if aside else "")
        )
    counts = ", ".join(f"{count} {state}" for state, count in sorted(console.counts.items()))
    more = f". Files set aside: {aside} (`quietct inspect` says why)" if aside else ""
    log.info("Scans: %s%s", counts, more)
