"""The mark by which a service that watches a folder knows what `quietct pull` put there."""

import os
from pathlib import Path

# Relative to a series' folder. Searches for scans pass over `.quietct`.
MARK = Path(".quietct", "pulled.json")


def is_pulled(folder: str | Path) -> bool:
    """Whether `folder` holds a series that came from an archive, and is therefore complete."""
    return os.path.exists(folder / MARK)  # noqa: PTH110 (Path's own raises where it may not look)
