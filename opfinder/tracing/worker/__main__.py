"""Runs one request: `python -m opfinder.tracing.worker FOLDER`."""

import faulthandler
import gc
import os
import sys
from pathlib import Path

from opfinder.runtime.worker.devices import UnknownDeviceError, why_unavailable
from opfinder.tracing.protocol import Exchange, Ready, Refused


def main() -> None:
    exchange = Exchange(Path(sys.argv[1]))
    request = exchange.read_request()
    faulthandler.enable(os.open(exchange.crash, os.O_WRONLY | os.O_CREAT), all_threads=False)
    gc.disable()  # torch creates next to no garbage as it loads, and looking for some slows start and exit
    try:
        import torch
    except (ImportError, OSError) as error:
        exchange.send(Refused(f"{sys.executable} cannot import torch ({error}); install it there"))
        return
    gc.freeze()
    gc.enable()

    from opfinder.tracing.worker.session import Session

    try:
        unavailable = why_unavailable(request.device)
    except UnknownDeviceError as error:
        exchange.send(Refused(str(error)))
        return
    session = Session(request, exchange)
    libraries = Path(torch.__file__).with_name("lib")
    exchange.send(Ready(str(torch.__version__), os.getpid(), sys.executable, str(libraries), unavailable))
    if not unavailable:
        session.run()


if __name__ == "__main__":
    main()
