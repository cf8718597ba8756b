"""Runs one script under watch: `python -m opfinder.scripts.worker FOLDER`."""

from __future__ import annotations

import faulthandler
import os
import sys
from pathlib import Path

from opfinder.runtime.protocol import Unavailable
from opfinder.runtime.targets import LEVEL_VARIABLE
from opfinder.runtime.worker.channel import describe_error, quick_import
from opfinder.runtime.worker.devices import why_unavailable
from opfinder.scripts.protocol import Greeted, ScriptFolder


def main() -> None:
    folder = ScriptFolder(Path(sys.argv[1]))
    [request] = folder.request.receive()
    faulthandler.enable(os.open(folder.crash, os.O_WRONLY | os.O_CREAT), all_threads=False)
    host = request.options.host
    try:
        with quick_import():
            reason = why_unavailable(host.settings.device, host.level)
            from opfinder.runtime.worker.versions import why_too_old

            reason = reason or why_too_old()
    except Exception as error:
        reason = describe_error(error)
    if reason:
        folder.events.send(Greeted(Unavailable(reason)))
        return
    # torch has read its level by now, and the other target's worker must not inherit it.
    os.environ.pop(LEVEL_VARIABLE, None)
    if request.users_level:
        os.environ[LEVEL_VARIABLE] = request.users_level

    from opfinder.scripts.worker.script_run import run_script

    run_script(request, folder)


if __name__ == "__main__":
    main()
