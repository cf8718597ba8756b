"""Shows a node in the user's editor, or in the browser when its file is not on disk."""

import os
import shlex
import shutil
import subprocess
import sys
import webbrowser
from pathlib import Path, PureWindowsPath

from opfinder.errors import UsageError
from opfinder.model import Node, Source

# Editors that do not take the usual `+LINE FILE`.
_GOTO = {"code", "code-insiders", "codium", "cursor", "windsurf"}
_FILE_COLON_LINE = {"helix", "hx", "subl", "sublime_text", "zed"}
_LINE_OPTION = {"charm", "clion", "idea", "kate", "mate", "pycharm", "xed"}


def open_node(node: Node, source: Source) -> None:
    print(end="", flush=True)  # the answer comes before the editor takes the screen
    file = source.local_file(node.path) if node.path else None
    if file:
        _edit(file, node.line or 1)
    elif node.url:
        if not webbrowser.open(node.url):
            raise UsageError(f"no browser could be started; set BROWSER, or visit {node.url}")
    else:
        raise UsageError(f"{node.name} has no place in the source to open")


def _edit(file: Path, line: int) -> None:
    variable = "VISUAL" if os.environ.get("VISUAL", "").strip() else "EDITOR"
    editor = os.environ.get(variable, "").strip()
    if not editor:
        raise UsageError("--open needs an editor; set one, such as: export EDITOR=vim")
    try:
        program, *options = editor_words(editor)
        # Windows finds `code.cmd` for `code` only if it is asked to search.
        command = [shutil.which(program) or program, *options]
        status = subprocess.call([*command, *_position(PureWindowsPath(program).stem.lower(), file, line)])
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot start {editor}: {cause}; check {variable}") from None
    if status:
        raise UsageError(f"{editor} exited with status {status}; check {variable}")


def editor_words(editor: str, platform: str = sys.platform) -> list[str]:
    """Splits an editor's command. On Windows a backslash is part of a path, and escapes nothing."""
    if os.path.isfile(editor):  # a path may hold spaces
        return [editor]
    return shlex.split(editor.replace("\\", "\\\\") if platform == "win32" else editor)


def _position(editor: str, file: Path, line: int) -> list[str]:
    if editor in _GOTO:
        return ["--goto", f"{file}:{line}"]
    if editor in _FILE_COLON_LINE:
        return [f"{file}:{line}"]
    if editor in _LINE_OPTION:
        return ["--line", str(line), str(file)]
    return [f"+{line}", str(file)]
