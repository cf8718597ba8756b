"""Runs one request: `python -m opfinder.tracing.worker FOLDER`."""

import faulthandler
import gc
import os
import sys
from pathlib import Path

from opfinder.runtime.worker.devices import UnknownDeviceError, why_unavailable
from opfinder.tracing.protocol import Ready, Refused, ScratchFolder


def main() -> None:
    scratch = ScratchFolder(Path(sys.argv[1]))
    [request] = scratch.request.receive()
    faulthandler.enable(os.open(scratch.crash, os.O_WRONLY | os.O_CREAT), all_threads=False)
    gc.disable()  # torch creates next to no garbage as it loads, and looking for some slows start and exit
    try:
        import torch
    except (ImportError, OSError) as error:
        scratch.events.send(Refused(f"{sys.executable} cannot import torch ({error}); install it there"))
        return
    gc.freeze()
    gc.enable()

    from opfinder.runtime.worker.versions import why_too_old

    if reason := why_too_old():
        scratch.events.send(Refused(f"{reason}. Lookups with `opfinder where` work for any"))
        return

    from opfinder.tracing.worker.session import Session

    try:
        unavailable = why_unavailable(request.device)
    except UnknownDeviceError as error:
        scratch.events.send(Refused(str(error)))
        return
    session = Session(request, scratch)
    libraries = Path(torch.__file__).with_name("lib")
    scratch.events.send(
        Ready(
            torch=str(torch.__version__),
            pid=os.getpid(),
            executable=sys.executable,
            library_folder=str(libraries),
            unavailable=unavailable,
        )
    )
    if not unavailable:
        session.run()


if __name__ == "__main__":
    main()
