"""The lines that a checkout has changed, as git tells them."""

import re
from pathlib import Path

from opfinder.errors import UsageError
from opfinder.sources.git import ask_git

_MAIN_BRANCHES = ("upstream/main", "origin/main", "main", "upstream/master", "origin/master", "master")
_HEADING = re.compile(
    r"^(?:diff --git .*\n(?:[^@d].*\n)*?\+\+\+ b/(.*?)\t?|@@ -\S+ \+(\d+)(?:,(\d+))? @@.*)$", re.M
)


def changed_lines(root: Path, base: str | None) -> dict[str, list[range]]:
    """By file, the lines that differ from `base`, committed or not. A new file has none, which means all."""
    options = (
        "--unified=0",
        "--no-color",
        "--no-ext-diff",
        "--no-textconv",
        "--diff-filter=d",
        "--src-prefix=a/",
        "--dst-prefix=b/",
    )
    diff = ask_git(root, "-c", "core.quotePath=false", "diff", *options, _base_commit(root, base), "--")
    changed: dict[str, list[range]] = {}
    lines: list[range] = []
    for path, start, count in _HEADING.findall(diff):
        if path:
            lines = changed[path] = []
        else:  # lines that were only deleted count as the line above them
            first = max(int(start), 1)
            lines.append(range(first, first + max(int(count or 1), 1)))
    untracked = ask_git(root, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
    return {**changed, **{path: [] for path in untracked if path}}


def _base_commit(root: Path, base: str | None) -> str:
    if base is not None:
        if commit := ask_git(root, "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}"):
            return commit
        raise UsageError(f"--base {base} is no commit or branch of {root}; check it with git log")
    # A fork's main may be old, so the fork point with the fewest commits since is the right one.
    forks = set(filter(None, (ask_git(root, "merge-base", "HEAD", branch) for branch in _MAIN_BRANCHES)))
    if forks:
        return min(forks, key=lambda fork: int(ask_git(root, "rev-list", "--count", f"{fork}..HEAD") or 0))
    if head := ask_git(root, "rev-parse", "--verify", "HEAD"):
        return head
    raise UsageError(
        f"{root} is no git checkout, so it has no changes; name the files, as in FILE or FILE:LINE"
    )
