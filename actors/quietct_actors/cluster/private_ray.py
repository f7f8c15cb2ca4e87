"""A Ray for one command: on loopback, with a token, and gone when the command ends.

This reaches into Ray, which promises none of it. Ray's version is bounded for that reason.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from subprocess import Popen, list2cmdline
from typing import Any
from unittest.mock import patch

import psutil
import ray
from joblib import cpu_count
from ray._common.utils import get_system_memory
from ray._private import ray_constants, services, utils
from ray._private.node import Node

from quietct.errors import QuietctError
from quietct_actors.cluster.template import Template

log = logging.getLogger(__name__)
# What a worker needs for slices up to 1024x1024.
WORKER_BYTES = 2**30
# For the driver, Ray's own processes and the dictionary actor.
_RESERVED_BYTES = 2**30
# Only models pass through the object store.
_OBJECT_STORE_BYTES = 2**28
_SYSTEM_CONFIG = {
    # Ray's record of past tasks would grow by 4 KB for each.
    "task_events_report_interval_ms": 0,
    "enable_metrics_collection": False,
    "enable_pipe_based_agent_to_parent_health_check": True,
    "worker_niceness": 0,
    # Workers share the template's process group, and on a first run they wait while it compiles.
    "process_group_cleanup_enabled": False,
    "worker_register_timeout_seconds": 600,
    # `ray.init` would wait for the first workers, deaf to signals.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}
# Five Python processes serve Ray's dashboard, usage reports, autoscaler, logs and runtime
# environments. We use none of them, and they take four fifths of its start-up time.
_UNUSED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")
_WORKER_COMMAND = "--python_worker_command="
_NO_AGENTS = (
    # The raylet insists on two agents. `cat` stands in, and ends when the raylet's pipe closes.
    *("--dashboard_agent_command=sh -c cat", "--runtime_env_agent_command=sh -c cat"),
    *("--metrics-agent-port=-1", "--metrics_export_port=-1", "--runtime_env_agent_port=-1"),
    "--dashboard_agent_listen_port=-1",
)


def usable_resources(asked: int | None) -> tuple[int, int]:
    """Workers and their bytes of memory, within CPU affinity and a container's limits."""
    memory = max(get_system_memory() - _RESERVED_BYTES, WORKER_BYTES)
    wanted = asked or cpu_count()
    workers = min(wanted, memory // WORKER_BYTES)
    if workers < wanted:
        log.warning("Memory allows %d workers, not %d", workers, wanted)
    return workers, memory


@contextmanager
def private_ray(asked: int | None, template: Template) -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether Ray is still alive."""
    if ray_constants.ENABLE_RAY_CLUSTER:
        raise QuietctError("Ray was imported before quietct could confine it to this machine")
    workers, memory = usable_resources(asked)
    with ExitStack() as stack:
        processes = _Processes(template, services.start_ray_process)
        stack.callback(processes.stop)
        with ExitStack() as patches:
            patches.enter_context(patch.object(services, "start_ray_process", processes.start))
            # `timeout` and schedulers signal a whole group. It is for the driver to end these.
            patches.enter_context(
                patch.object(services, "ConsolePopen", partial(Popen, process_group=0))
            )
            for service in _UNUSED_SERVICES:
                patches.enter_context(patch.object(Node, service))
            # This would import the dashboard's libraries, only to see whether they are there.
            patches.enter_context(patch.object(utils, "get_dashboard_dependency_error"))
            ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                num_cpus=workers,
                num_gpus=0,
                object_store_memory=_OBJECT_STORE_BYTES,
                _memory=memory,
                _node_ip_address="127.0.0.1",
                _temp_dir=str(template.home / "r"),
                _system_config=dict(_SYSTEM_CONFIG),
            )
        yield processes.alive


class _Processes:
    def __init__(self, template: Template, start_process: Callable[..., Any]) -> None:
        self._template, self._start_process = template, start_process
        self._started: list[Popen[bytes]] = []

    def start(self, command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_RAYLET:
            command = [*map(self._from_template, command), *_NO_AGENTS]
        # The driver keeps its own HOME, since other threads may be reading credentials.
        home = {"HOME": str(self._template.home)}
        options["env_updates"] = (options.get("env_updates") or {}) | home
        info = self._start_process(command, kind, **options)
        self._started.append(info.process)
        return info

    def alive(self) -> bool:
        return all(process.poll() is None for process in (*self._started, self._template.process))

    def stop(self) -> None:
        """Everything is on disk or safe to repeat, so nothing needs Ray's slow, gentle way."""
        family = self._family()
        try:
            # With its raylet dead, Ray's shutdown would take this process down too.
            if self.alive():
                with patch.object(Node, "kill_all_processes"):
                    ray.shutdown()
        finally:
            self._template.kill()
            for member in (*family, *self._family()):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            for process in self._started:
                process.wait()

    def _from_template(self, option: str) -> str:
        if not option.startswith(_WORKER_COMMAND):
            return option
        arguments = option.partition("default_worker.py")[2].lstrip('"')
        return _WORKER_COMMAND + list2cmdline(self._template.worker_command) + arguments

    def _family(self) -> list[psutil.Process]:
        family = []
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                family += [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        return family
