"""One pull from its search to its summary, with what it shows on the way.

Series go to standard output, one a line, and everything else to standard error.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from quietct.errors import InputError
from quietct_actors.network.addresses import Url
from quietct_actors.network.faults import PeerError
from quietct_actors.progress_bar import tqdm
from quietct_actors.pull.choosing import Plan, Planner, Request
from quietct_actors.pull.fetching import Outcome, Pace, describe_count, fetch_all, missing_images
from quietct_actors.pull.folder import PullFolder
from quietct_actors.pull.pacs import Link, Match, Pacs, Receiver, RemoteSeries

_LINE_EVERY_S = 10
# Series, each with the number of its images that are not in the folder yet.
_Lacking = Sequence[tuple[RemoteSeries, int | None]]


def run(link: Link, request: Request, root: Path, pace: Pace, dry_run: bool) -> bool:
    """Tells whether all that was asked for is now in `root`, or in a dry run was found."""
    try:
        with ExitStack() as stack:
            folder = PullFolder(root)
            if not dry_run:
                stack.enter_context(folder.locked())
            with _Session(link, folder, pace).connected() as session:
                return session.pull(request, dry_run)
    except KeyboardInterrupt:
        _say("Stopped. Run the same command again to resume.")
        sys.stdout.flush()
        # Threads that wait for the PACS would hold up a normal exit.
        os._exit(130)
    except PeerError as error:
        raise PeerError(f"{link.address}: {error}") from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"cannot write to {root} ({error.strerror}): mend that, and run the same command again"
        ) from error


class _Session:
    def __init__(self, link: Link, folder: PullFolder, pace: Pace) -> None:
        self._link, self._folder, self._pace = link, folder, pace
        self._connections: list[Pacs] = []
        self._progress: _Progress | None = None

    @contextmanager
    def connected(self) -> Iterator[_Session]:
        stack = ExitStack()
        self._connections = _connect(self._link, self._receive, stack)
        try:
            yield self
        except KeyboardInterrupt:
            # The connections are still in use, and end with the process.
            stack.pop_all()
            raise
        finally:
            stack.close()

    def pull(self, request: Request, dry_run: bool) -> bool:
        pacs = self._connections[0]
        plan = Planner(pacs, request).plan(_searching)
        lacking = [(one, missing_images(pacs, self._folder, one)) for one in plan.chosen]
        wanted = [(series, count) for series, count in lacking if count != 0]
        others = f", and {plan.studies_left} with no CT or another description"
        _say(f"Studies: {plan.studies} found{others if plan.studies_left else ''}")
        for doubt in dict.fromkeys(plan.doubts):
            _say(doubt)
        for fault in plan.faults:
            _say(f"Failed: {fault}")
        counts = Counter({"already there": len(lacking) - len(wanted)})
        if dry_run:
            _list(lacking, plan)
            counts["would be fetched"] = len(wanted)
        else:
            for outcome in self._fetch(wanted, request):
                counts[outcome.state] += 1
                if outcome.state == "fetched":
                    _show(outcome.note)
                elif outcome.state == "left":
                    plan.left.append((outcome.series, outcome.note))
                else:
                    _say(f"Failed: {outcome.series}: {outcome.note}")
            for reason, count in Counter(reason for _, reason in plan.left).most_common(5):
                _say(f"Left {count} series: {reason}")
        counts["left"] = len(plan.left)
        states = "would be fetched" if dry_run else "fetched", "already there", "left", "failed"
        _say("Series: " + ", ".join(f"{counts[state]} {state}" for state in states))
        if plan.faults:
            _say(f"Failed searches: {len(plan.faults)}, which are named above")
        if counts["failed"]:
            _say("Run the same command again to fetch what is lacking.")
        return not (counts["failed"] or plan.faults)

    def _fetch(self, wanted: _Lacking, request: Request) -> Iterator[Outcome]:
        chosen = [series for series, _ in wanted]
        self._progress = _Progress("Fetching", "images", sum(count or 0 for _, count in wanted))
        with closing(self._progress):
            yield from fetch_all(
                self._connections, self._folder, chosen, request.selection, self._pace
            )

    def _receive(self, content: bytes) -> bool:
        is_kept = self._folder.receive(content)
        if is_kept and self._progress:
            self._progress.step()
        self._pace.after_image(len(content))
        return is_kept


def _connect(link: Link, receiver: Receiver, stack: ExitStack) -> list[Pacs]:
    """Each protocol's library is slow to import, so only the one that is used is."""
    connections: list[Pacs]
    if isinstance(link.address, Url):
        from quietct_actors.network.dicomweb import DicomWeb
        from quietct_actors.pull.web import WebPacs

        connections = [
            WebPacs(DicomWeb(link.address, link.tls, patience_s=link.patience_s), receiver)
            for _ in range(link.connections)
        ]
    else:
        from quietct_actors.pull.dimse import Dimse

        stack.callback((dimse := Dimse(link.address, link, receiver)).close)
        connections = [dimse.connect() for _ in range(link.connections)]
    for connection in connections:
        stack.callback(connection.close)
    return connections


def _list(lacking: _Lacking, plan: Plan) -> None:
    for series, count in lacking:
        doubt = "" if series.is_described else ", to be judged by one image"
        _show(
            f"have   {series}" if count == 0 else f"fetch  {series}: {describe_count(count)}{doubt}"
        )
    for series, reason in plan.left:
        _show(f"leave  {series}: {reason}")


def _show(line: str) -> None:
    tqdm.write(line, sys.stdout)
    sys.stdout.flush()


def _say(line: str) -> None:
    tqdm.write(line, sys.stderr)


class _Progress:
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, doing: str, unit: str, total: int) -> None:
        self._doing, self._unit, self._total, self._done = doing, unit, total, 0
        self._bar = tqdm(desc=doing, total=total, unit=f" {unit}", leave=False, disable=None)
        self._line_at = time.monotonic() + _LINE_EVERY_S

    def step(self) -> None:
        self._done += 1
        self._bar.update()
        if self._bar.disable and time.monotonic() > self._line_at:
            self._line_at = time.monotonic() + _LINE_EVERY_S
            _say(f"{self._doing}: {self._done} of {self._total} {self._unit}")

    def close(self) -> None:
        self._bar.close()


def _searching(studies: Collection[Match]) -> Iterator[Match]:
    with closing(_Progress("Searching", "studies", len(studies))) as progress:
        for study in studies:
            yield study
            progress.step()
