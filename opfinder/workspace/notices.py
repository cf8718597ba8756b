"""What the user should know before trusting an answer, one line each."""

from collections.abc import Sequence
from pathlib import Path

from opfinder.index.store import Index
from opfinder.indexers.corpus import OPERATOR_TABLE
from opfinder.sources.cache import cache_folder

_PROBLEMS_SHOWN = 3


def index_notices(index: Index, extras: Sequence[Path], unsaved: str | None) -> list[str]:
    """The files that were not fully indexed, empty `--extra` folders, and why the index was not saved."""
    problems = sorted(index.problems(), key=lambda problem: problem[0] != OPERATOR_TABLE)
    notices = [f"{path}: {message}" for path, message in problems[:_PROBLEMS_SHOWN]]
    if hidden := len(problems) - len(notices):
        notices.append(f"and {hidden} more; to list them run: opfinder doctor")
    for folder, layer in zip(extras, index.layers[1:], strict=True):
        if layer.is_empty():
            notices.append(f"--extra {folder} holds no source files")
    if unsaved:
        notices.append(
            f"cannot save the index in {cache_folder()} ({unsaved}), so the next query will be slow too; "
            "free some space, or point OPFINDER_CACHE at another folder"
        )
    return notices


def version_mismatch(shown: str, installed: str, fetch_command: str) -> str:
    return f"showing PyTorch {shown}, but torch {installed} is installed; for its source run: {fetch_command}"
