"""The worker that hands out PyTorch's OpInfo samples.

Importing them freezes the backend flags, so it is never also a target.
"""

from opfinder.kernels.protocol import DrawSamples, ListOperators
from opfinder.runtime.protocol import Unavailable
from opfinder.runtime.worker.channel import Channel, describe_error, quick_import
from opfinder.runtime.worker.startup import environment


def main() -> None:
    """Greets, then answers requests until its input ends."""
    channel = Channel()
    try:
        with quick_import():
            from opfinder.kernels.worker import samples
    except Exception as error:
        channel.reply(Unavailable(describe_error(error)))
        return
    channel.reply(environment("cpu"))
    for request in channel:
        match request:
            case ListOperators():
                channel.reply(samples.inventory(request.dtypes))
            case DrawSamples():
                channel.reply(samples.draw(request))
            case _:
                raise TypeError(f"unknown request {type(request).__name__}")


if __name__ == "__main__":
    main()
