"""Asking Linux about processes that a test started."""

from pathlib import Path


def is_running(pid):
    """A zombie counts as ended: in a container, nobody may collect it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
