"""The check, before any work, that every node of a joined cluster can do it."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from upath import UPath

from quietct.errors import QuietctError
from quietct.outputs.paths import StatePaths
from quietct.storage import is_local

_ANSWER_S = 120


def working_nodes() -> list[dict[str, Any]]:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return [node for node in nodes if node["Alive"] and node["Resources"].get("CPU")]


def check_nodes(inputs: Sequence[UPath], out: UPath) -> None:
    """Name every node that cannot see the inputs or OUT, or has another version of quietct."""
    ours = version("quietct")
    places = {str(path): str(_witness(path)) for path in inputs}
    places[str(out)] = str(StatePaths(out).format)

    # A nested function is sent whole, so it also runs where quietct is missing or different.
    def find_faults() -> list[str]:
        from importlib import metadata

        theirs = next((found.version for found in metadata.distributions(name="quietct")), None)
        if theirs != ours:
            return [f"has {f'quietct {theirs}' if theirs else 'no quietct'}, not {ours}"]
        from quietct.sources.files import locate_source as locate

        return [f"cannot see {name}" for name, path in places.items() if not locate(path).exists()]

    task = ray.remote(num_cpus=0, max_retries=0)(find_faults)
    answers = {
        f"{node['NodeManagerHostname']} ({node['NodeName']}, {node['NodeID'][:8]})": task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in working_nodes()
    }
    if not answers:
        return
    ready, _ = ray.wait(list(answers.values()), num_returns=len(answers), timeout=_ANSWER_S)
    faults = []
    for node, answer in answers.items():
        try:
            found = ray.get(answer) if answer in ready else ["does not answer"]
        except RayTaskError as error:
            found = [f"cannot use the storage ({error.cause})"]
        except RayError:
            # The node has left, which nodes may do.
            continue
        faults += [f"node {node} {fault}" for fault in found]
    if faults:
        raise QuietctError(
            "; ".join(faults) + ". Every node needs this quietct, and INPUT and OUT at one path"
        )


def _witness(path: UPath) -> UPath:
    """Something in a folder, since a share that is not mounted leaves an empty one."""
    entries = path.iterdir() if is_local(path) and path.is_dir() else ()
    return next((entry for entry in entries if entry.exists()), path)
