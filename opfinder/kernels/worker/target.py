"""The worker of one target. Greets with its environment, then answers requests until its input ends."""

import sys

from opfinder.runtime.worker.channel import Channel
from opfinder.runtime.worker.startup import greet


def main() -> None:
    """Imports torch only once the device is known not to be missing."""
    channel = Channel()
    if greet(channel, sys.argv[1:]):
        from opfinder.kernels.worker.requests import serve

        serve(channel)


if __name__ == "__main__":
    main()
