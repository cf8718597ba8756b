"""Ordinary scripts give the same output, files and status under `trace -f` and `run -f` as under Python."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

SCRIPTS = {
    "open files": """
        import csv, gzip, logging, tempfile
        log = open("log.txt", "w")
        log.write("still open")
        rows = csv.writer(open("rows.csv", "w"))
        rows.writerow([1, 2])
        logging.basicConfig(filename="events.log", format="%(message)s")
        logging.warning("noted")
        class Holder:
            file = open("held.txt", "w")
        Holder.file.write("in a class")
    """,
    "main": """
        'What it does.'
        import os, sys
        print(__doc__, __name__, os.path.basename(__file__), __package__, __spec__, sys.argv[1:])
        print(os.path.basename(sys.argv[0]), sys.modules["__main__"].__dict__ is globals())
        print([name for name in globals() if not name.startswith("__")])
    """,
    "probes": """
        try:
            get_ipython
        except NameError:
            print("no notebook")
        try:
            np
        except Exception:
            print("no numpy")
        if "settings" not in globals():
            print("no settings")
        else:
            print(settings)
    """,
    "siblings": """
        import pickle, dataclasses, neighbour
        @dataclasses.dataclass
        class Point:
            x: int
        print(neighbour.NAME, pickle.loads(pickle.dumps(Point(1))))
    """,
    "exit 0": """
        import atexit, sys
        atexit.register(lambda: open("last.txt", "w").write("at exit"))
        print(sys.stdin.read())
        sys.exit(0)
        print("never")
    """,
    "a mistyped name": """
        import math
        print("before")
        print(math.sqrt(lenght))
    """,
    "threads": """
        import threading, time
        threading.Thread(target=lambda: (time.sleep(0.2), open("late.txt", "w").write("late"))).start()
    """,
}
pytestmark = pytest.mark.slow


def outcome(folder, text, command):
    """The finished process, and the files that it left. The script is reached by a symbolic link."""
    (folder / "code").mkdir(parents=True)
    (folder / "code/real.py").write_text(textwrap.dedent(text))
    (folder / "code/neighbour.py").write_text("NAME = 'neighbour'")
    (folder / "script.py").symlink_to("code/real.py")
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, *command, "--steps", "3"],
        cwd=folder,
        env=environment,
        input="typed",
        capture_output=True,
        text=True,
    )
    return done, {file.name: file.read_text() for file in folder.iterdir() if file.is_file()}


@pytest.mark.parametrize("command", ["trace", "run"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_behaves_as_under_python(tmp_path, name, command):
    plain, plain_files = outcome(tmp_path / "plain", SCRIPTS[name], ["script.py"])
    ours = ["-m", "opfinder", command, "--json", "-f", "script.py", "--"]
    watched, files = outcome(tmp_path / "watched", SCRIPTS[name], ours)
    assert (watched.returncode, files) == (plain.returncode, plain_files)
    if command == "trace":
        assert "".join(step.get("stdout", "") for step in json.loads(watched.stdout)["steps"]) == plain.stdout
    else:
        assert watched.stderr.replace(str(tmp_path / "watched"), "").startswith(plain.stdout)
