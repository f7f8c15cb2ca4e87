"""What a batch shows: progress on stderr, and a line for each scan on stdout."""

import logging
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.contrib.logging import logging_redirect_tqdm
from upath import UPath

from quietct.engine.lease import Progress
from quietct.engine.record import Record
from quietct.engine.summary import describe_progress, explain, printable
from quietct.outputs.paths import ResultPaths
from quietct_actors.progress_bar import tqdm

log = logging.getLogger(__name__)
_BAR_EVERY_S, _LINE_EVERY_S = 0.2, 5.0


class Console:
    def __init__(self, out: UPath) -> None:
        self.counts: Counter[str] = Counter()
        # Ray writes to `sys.stdout`, which is therefore shut while it runs.
        self._out, self._stdout, self._files = out, sys.stdout, 0

    def count_files(self, files: int) -> None:
        self._files += files

    def scan_ended(self, record: Record, is_new: bool) -> None:
        self.counts[record.state if is_new or record.failure else "already done"] += 1
        if record.failure:
            hint = "" if is_new else " (in an earlier run: --retry-failed tries it again)"
            log.error("Failed: %s%s", explain(record.source, record.reason), hint)
            return
        result = ResultPaths(self._out, record.name).result
        facts = [f"{record.slices} slice{'s' * (record.slices > 1)}"]
        if record.noise_before_hu is None:
            facts.append("noise unknown")
        else:
            form, unit = (".1f", "HU") if record.in_hu else (".3g", "in its own units")
            before, after = record.noise_before_hu, record.noise_after_hu
            facts.append(f"noise {before:{form}} -> {after:{form}} {unit}")
        if not is_new:
            facts.append("already done")
        elif record.wall_seconds:
            facts.append(f"{record.slices / record.wall_seconds:.1f} slices/s")
        if record.flags:
            facts.append(f"flagged: {' '.join(record.flags)}")
        self._print(printable(f"{result}  {', '.join(facts)}, from {record.source}"))
        for note in record.notes:
            log.warning("%s: %s", record.name, note)

    @contextmanager
    def showing(self, progress: Callable[[], Progress]) -> Iterator[None]:
        """A bar on a terminal, and plain lines otherwise."""
        stop = threading.Event()
        show = self._draw_bar if sys.stderr.isatty() else self._write_lines
        thread = threading.Thread(target=show, args=(progress, stop), daemon=True)
        with logging_redirect_tqdm():
            thread.start()
            try:
                yield
            finally:
                stop.set()
                thread.join()

    def _print(self, line: str) -> None:
        try:
            with tqdm.external_write_mode():
                print(line, file=self._stdout, flush=True)
        except BrokenPipeError:
            # The reader has seen enough, as `head` does, and the work goes on.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stdout.fileno())

    def _draw_bar(self, progress: Callable[[], Progress], stop: threading.Event) -> None:
        with tqdm(unit=" slices", leave=False, smoothing=0, dynamic_ncols=True) as bar:
            while not stop.wait(_BAR_EVERY_S):
                now = progress()
                bar.total, bar.n = now.slices_done + now.slices_left, now.slices_done
                doing = "Denoising" if bar.total else f"Reading headers ({self._files:,} files)"
                bar.set_description("Paused" if now.paused else doing)

    def _write_lines(self, progress: Callable[[], Progress], stop: threading.Event) -> None:
        while not stop.wait(_LINE_EVERY_S):
            now = progress()
            if now.slices_done + now.slices_left:
                log.info("%s", describe_progress(now))
            else:
                log.info("Read the headers of %d files", self._files)
