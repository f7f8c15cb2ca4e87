"""Time every interface, one benchmark after another. It takes about an hour.

python scripts/bench_all.py DATA [--only NAME...]

The exit status is the number of benchmarks that failed.
"""

import argparse
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BENCHMARKS = {
    "pursuit": "Pursuit and learning",
    "array": "The array call",
    "methods": "Each method",
    "command": "The whole command, and start-ups",
    "sizes": "The commands on scans of many sizes",
    "report": "The report and the index",
    "view": "The viewer",
    "formats": "Compressed sources, and exports",
    "discovery": "Finding scans",
    "archive": "Archives",
    "driver": "The driver",
    "dictionaries": "The dictionary actor",
    "service": "The service",
    "pull": "Pulling from a PACS",
}
# These peers listen on every interface, so they get a network with only loopback.
LAUNCHERS = dict.fromkeys(["service", "pull"], (sys.executable, "-m", "tests.namespace"))


def run(name, data):
    print(f"\n## {BENCHMARKS[name]}\n", flush=True)
    script = ROOT / "scripts" / f"bench_{name}.py"
    return subprocess.call([*LAUNCHERS.get(name, []), sys.executable, script, data], cwd=ROOT)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    args = parser.parse_args()
    sys.exit(sum(run(name, args.data.resolve()) != 0 for name in args.only))
