"""Follows a folder by looking at it, since no events come from a network share.

A look costs one `stat` for each folder. Only a folder that has changed is listed, and only a file
that has changed is read.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from math import inf
from pathlib import Path

import psutil

from quietct.engine.faults import cause_of
from quietct.sources.files import SourceFile, local_stamp
from quietct.sources.findings import Failed
from quietct.sources.walking import list_folder
from quietct_actors.network.pulled import is_pulled
from quietct_actors.service.inbox import Inbox
from quietct_actors.service.loop import Loop
from quietct_actors.service.reading import read_landed
from quietct_actors.service.start_times import StartTimes
from quietct_actors.service.state.events import Arrived, Repair
from quietct_actors.service.state.series import Source

log = logging.getLogger(__name__)
LOOK_EVERY_S = 0.5
SWEEP_EVERY_S = 60.0
# Looks and sweeps each get about a hundredth of the time, however many files there are.
_REST_RATIO = 100
_LONGEST_REST_S = 10.0
_BACKLOG_TURN_S = 0.5
# FAT keeps times to 2 s, so a second change in that time leaves a folder's stamp as it was.
COARSEST_CLOCK_S = 2.5
# With its default options, NFS shows a folder as it was, and a new file as absent, for this long.
NETWORK_LAG_S = 60.0
_BATCH = 256
# Stands for the start time of an old folder that could not be read yet.
_BARRED = -1.0


@dataclass
class _Folder:
    """It is listed again at `recheck_at` even if its stamp is the same."""

    stamp: tuple[int, ...] | None = None
    recheck_at: float = inf


class Watcher(Loop):
    """Every fresh file that had landed by the time `seen_until` is in the inbox.

    A file is looked at for `follow_s` after it last changed, since it may still be being copied.
    Later changes in place, and those that a share does not show in a folder's time, are found by
    a slow sweep. A file may be out of sight for `lag_s`, which by default depends on the mount.
    """

    def __init__(
        self,
        root: Path,
        inbox: Inbox,
        start_times: StartTimes,
        started_at: float,
        exclude: Collection[Path] = (),
        follow_s: float = 0,
        lag_s: float | None = None,
        on_file: Callable[[int], None] = lambda size: None,
    ) -> None:
        super().__init__("folder watcher")
        self.root, self.seen_until, self.missing = str(root.resolve()), -inf, False
        self._inbox, self._start_times, self._started_at = inbox, start_times, started_at
        self._exclude = {str(folder.resolve()) for folder in exclude}
        self._follow_s, self._on_file = follow_s, on_file
        self._given_lag_s, self._lag_s = lag_s, 0.0
        self._mount, self._mounts = "", dict[str, str]()
        # What a look has found, and whether the last look was so recent that it has just landed.
        self._landed: list[SourceFile] = []
        self._gone: list[str] = []
        self._is_live = False
        # The folders that are seen for the first time, and the time before which a file is old.
        self._first_listing: dict[str, float] = {}
        self._folders = {folder: _Folder() for folder in (self.root, *inbox.folders(self.root))}
        self._followed: dict[str, tuple[str, float]] = {}
        self._old: dict[str, SourceFile] = {}
        self._old_by_age: list[tuple[float, str]] = []
        self._to_sweep: deque[str] = deque()
        self._sweep_at = time.monotonic() + SWEEP_EVERY_S
        self._retry_at = 0.0
        self._unlisted: set[str] = set()

    @property
    def has_read_backlog(self) -> bool:
        return bool(self._mount) and not self._first_listing

    def step(self) -> float:
        start = time.monotonic()
        if not self._is_there():
            return LOOK_EVERY_S
        changed = [folder for folder in self._folders if self._has_changed(folder)]
        rest_s = _REST_RATIO * (time.monotonic() - start)
        self._mounts = _mount_points()
        self._lag_s = self._given_lag_s if self._given_lag_s is not None else self._lag_of_mounts()
        self._follow()
        self._retry_broken()
        self._visit(changed)
        self.seen_until, self._is_live = start - self._lag_s, True
        if self._first_listing:
            self._read_backlog()
            return 0
        self._sweep()
        return min(max(LOOK_EVERY_S, rest_s), _LONGEST_REST_S)

    def _lag_of_mounts(self) -> float:
        ours = (m for m in self._mounts if m == self._mount or Path(m).is_relative_to(self.root))
        # fuseblk is a local disk, and SMB's cache lasts a second.
        caches = any(self._mounts[m].partition(".")[0] in ("nfs", "nfs4", "fuse") for m in ours)
        return NETWORK_LAG_S if caches else 0.0

    def _is_there(self) -> bool:
        cause = ""
        try:
            # Opening it comes first, since that is what mounts a share on demand.
            with os.scandir(self.root) as entries:
                mount = _mount_of(self.root)
                bare = mount != self._mount and not any(entries)
        except OSError as error:
            cause = cause_of(error)
        else:
            if bare and any(len(known) > len(mount) for known in self._start_times.of(self.root)):
                cause = "its share is not mounted"
            elif mount != self._mount:
                self._begin(self.root, mount)
                self._mount = mount
        if cause and not self.missing:
            log.warning("Cannot watch %s for now (%s)", self.root, cause)
        elif self.missing and not cause:
            log.info("Watching %s again", self.root)
            machine = self._inbox.machine
            for key in (
                key for key in machine.keys("failed") if machine.get(key).root == self.root
            ):
                machine.report(key, Repair())
        self.missing, self._is_live = bool(cause), self._is_live and not cause
        return not cause

    def _begin(self, folder: str, mount: str) -> None:
        is_start = self.seen_until == -inf and not self.missing
        since = self._start_times.begin(
            folder, mount, self._started_at if is_start else time.time()
        )
        if not self._inbox.is_listed(folder, since):
            self._first_listing[folder] = since

    def _old_before(self, folder: str) -> float:
        above = (
            since for top, since in self._first_listing.items() if Path(folder).is_relative_to(top)
        )
        return max(above, default=0.0)

    def _has_changed(self, folder: str) -> bool:
        self.beat()
        known, now = self._folders[folder], time.monotonic()
        stamp = _folder_stamp(folder)
        if stamp is None or stamp != known.stamp:
            known.stamp, known.recheck_at = stamp, 0
        return now >= known.recheck_at

    def _visit(self, folders: list[str]) -> None:
        """Bring the inbox up to date with these folders, and with any new ones in them."""
        while folders:
            self.beat()
            folder = folders.pop()
            try:
                folders += self._list(folder)
            except OSError as error:
                # One bad folder must not hide the others.
                self._cannot_list(folder, cause_of(error))
        self._note_landed()

    def _note_landed(self) -> None:
        """In the order of their landing, never of their names: the last to arrive holds."""
        moved_at = cache(self._moved_at)
        times = {
            file: max(_changed_at(file), moved_at(file.url.rpartition("/")[0]))
            for file in self._landed
        }
        in_order = sorted(times, key=lambda file: (times[file], _changed_at(file)))
        pulled = cache(is_pulled)
        for is_pull, group in groupby(in_order, lambda file: pulled(file.url.rpartition("/")[0])):
            source: Source = "pull" if is_pull else "folder"
            files = list(group)
            for start in range(0, len(files), _BATCH):
                self._note(files[start : start + _BATCH], source, {} if self._is_live else times)
        # These come last, so that a file that has only moved is still known when it turns up.
        self._inbox.remove(set(self._gone) - {file.url for file in times}, self.root)
        self._landed, self._gone = [], []

    def _moved_at(self, folder: str) -> float:
        """When a folder, or one above it, was last renamed. That changes only its `ctime`."""
        times = [0.0]
        for path in Path(folder, "_").parents:
            if path.is_relative_to(self.root) and str(path) != self.root:
                with suppress(OSError):
                    status = path.stat()
                    times.append(status.st_ctime if status.st_ctime != status.st_mtime else 0)
        return max(times)

    def _list(self, folder: str) -> list[str]:
        known = self._folders[folder]
        recheck_at = inf if known.recheck_at else time.monotonic() + COARSEST_CLOCK_S + self._lag_s
        entries, inside = list_folder(folder)
        if folder == self.root and _mount_of(folder) != self._mount:
            known.stamp = None
            return []
        if known.stamp is None and folder != self.root:
            del self._folders[folder]
        elif entries and not inside and all(isinstance(one, Failed) for one in entries):
            raise PermissionError
        elif folder != self.root and (
            folder in self._mounts or self._inbox.is_listed(folder, _BARRED)
        ):
            self._begin(folder, folder)
        self._unlisted.discard(folder)
        stamps, old_before = self._inbox.stamps(folder), self._old_before(folder)
        old_before = 0 if old_before and is_pulled(folder) else old_before
        for file in (one for one in entries if isinstance(one, SourceFile)):
            if stamps.pop(file.url, None) == file.stamp or self._old.get(file.url) == file:
                continue
            if old_before and (changed_at := _changed_at(file)) < old_before:
                self._old[file.url] = file
                self._old_by_age.append((changed_at, file.url))
            else:
                self._landed.append(file)
        self._gone += stamps
        known.recheck_at = recheck_at
        real = set(map(os.path.realpath, inside)) - self._exclude
        new = {path: _Folder(_folder_stamp(path), 0) for path in real if path not in self._folders}
        self._folders |= new
        return list(new)

    def _cannot_list(self, folder: str, cause: str) -> None:
        if not self._unlisted:
            log.warning("A folder under %s cannot be read (%s)", self.root, cause)
        self._unlisted.add(folder)
        if self._old_before(folder) and folder != self.root:
            self._inbox.set_listed(self.root, folder, _BARRED)

    def _note(
        self, files: list[SourceFile], source: Source, times: dict[SourceFile, float]
    ) -> None:
        landed = []
        for file in files:
            self.beat()
            landed.append(read_landed(file, times.get(file, 0)))
        counted = {file.url for file in files if file.url in self._followed}
        found_again = bool(self._old_before(files[0].url))
        self._inbox.add(landed, Arrived(source, self.root), found_again)
        for file in files:
            self._old.pop(file.url, None)
            if source == "folder":
                self._followed[file.url] = file.stamp, time.monotonic() + self._follow_s
            if source != "old" and file.url not in counted:
                self._on_file(file.size)

    def _follow(self) -> None:
        now = time.monotonic()
        self._followed = {path: seen for path, seen in self._followed.items() if seen[1] > now}
        for path, (stamp, _) in list(self._followed.items()):
            self.beat()
            try:
                status = Path(path).stat()
            except OSError:
                del self._followed[path]
                continue
            if local_stamp(status) != stamp:
                self._landed.append(SourceFile(path, None, status.st_size, local_stamp(status)))

    def _retry_broken(self) -> None:
        """A file that could not be read may become readable with no change to its stamp."""
        if (start := time.monotonic()) >= self._retry_at:
            for file, key in self._inbox.broken(self.root):
                self.beat()
                if key not in read_landed(file).contents:
                    self._note([file], self._inbox.machine.get(key).source, {})
            self._retry_at = start + _REST_RATIO * (time.monotonic() - start)

    def _read_backlog(self) -> None:
        """The newest first, since those may be the start of a series that is still arriving."""
        self._old_by_age.sort()
        deadline = time.monotonic() + _BACKLOG_TURN_S
        while self._old and time.monotonic() < deadline:
            newest = self._old_by_age[-_BATCH:]
            if files := [self._old[path] for _, path in reversed(newest) if path in self._old]:
                self._note(files, "old", {})
            del self._old_by_age[-_BATCH:]
        if not self._old:
            for folder, since in self._first_listing.items():
                self._inbox.set_listed(self.root, folder, since)
            self._first_listing, self._old, self._old_by_age = {}, {}, []

    def _sweep(self) -> None:
        while (start := time.monotonic()) >= self._sweep_at:
            self._to_sweep = self._to_sweep or deque(self._folders)
            if (folder := self._to_sweep.popleft()) in self._folders:
                self._visit([folder])
            rest_s = _REST_RATIO * (time.monotonic() - start)
            self._sweep_at = max(self._sweep_at, start - _LONGEST_REST_S) + rest_s
            if not self._to_sweep:
                self._sweep_at = max(self._sweep_at, start + SWEEP_EVERY_S)


def _mount_points() -> dict[str, str]:
    """The kind of file system at each. `Path.is_mount` would miss a bind mount."""
    return {one.mountpoint: one.fstype for one in psutil.disk_partitions(all=True)}


def _mount_of(folder: str) -> str:
    mounts = _mount_points()
    return next((path for path in map(str, Path(folder, "_").parents) if path in mounts), "/")


def _folder_stamp(folder: str) -> tuple[int, ...] | None:
    """None for a folder that is gone."""
    try:
        status = os.stat(folder)  # noqa: PTH116 (a Path costs more than the call)
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError:
        return ()
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _changed_at(file: SourceFile) -> float:
    """A copy can keep its original's modification time, but not this one."""
    try:
        return os.stat(file.url).st_ctime  # noqa: PTH116
    except OSError:
        return 0.0
