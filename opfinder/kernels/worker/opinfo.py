"""The worker that hands out PyTorch's OpInfo samples. Importing them freezes the backend flags, so
it is never also a target."""

from __future__ import annotations

from opfinder.kernels.worker.channel import Channel, describe_error, quick_import


def main() -> None:
    channel = Channel()
    try:
        with quick_import():
            from opfinder.kernels.worker import samples
    except Exception as error:
        channel.reply({"unavailable": describe_error(error)})
        return
    channel.reply({})
    for request, _ in channel:
        if request["do"] == "list":
            channel.reply(samples.inventory(request["dtypes"]))
        else:
            channel.reply(
                *samples.draw(request["function"], request["dtype"], request["seed"], request["limit"])
            )


if __name__ == "__main__":
    main()
