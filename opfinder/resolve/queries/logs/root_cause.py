"""Orders the exceptions of a log by how likely each is to be the root cause, before any word is matched."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opfinder.resolve.queries.logs.unwrapping import innermost
from opfinder.resolve.queries.reports import Message

# A launcher, a pool or a group says with these that something else failed.
_RELAYS = (
    r"(?:ChildFailed|CalledProcess|RayTask\w*|EngineDead)Error|(?:Process(?:Raised|Exited)|Signal)Exception"
    r"|\w*ExceptionGroup|_RemoteTraceback|KeyboardInterrupt|SystemExit|BrokenProcessPool"
    r"|\w+: Caught \w+ in |\w+: The following operation failed in the TorchScript|failed \(exitcode"
    r"|.{0,80}(?:[Ss]ee (?:the )?(?:root cause|stack trace|logs?) above|Scroll up to find)"
)
# What the other ranks get when one has died.
_LOST_PEER = (
    r"(?i)connection (?:closed|reset) by|broken pipe|watchdog caught|remote process exited|timed? ?out"
    r"|failed to recv"
)
# After one of these, every call on the device fails.
_DEVICE_ERROR = (
    r"CUDA (?:driver )?error|HIP error|CUBLAS_STATUS|CUDNN_STATUS|unhandled cuda error|Triton Error"
)
_MOST_READ = 200
_MOST_MESSAGES = 8


def by_likelihood(found: Sequence[Message]) -> tuple[Message, ...]:
    """The messages without their wrappers, the root cause first.

    A failed assertion on the GPU causes whatever follows, and the start of a chain causes its end. Of several
    processes, the first to fail is to blame. Within one, the last traceback is, since it survived the others.
    """
    distinct: dict[tuple[str, str, bool], Message] = {}
    for message in found:
        distinct.setdefault((message.exception, message.text[:200], bool(message.frames)), message)
    errors = [message for message in distinct.values() if not message.is_warning]
    warnings = [message for message in distinct.values() if message.is_warning]
    kept = errors if len(errors) <= _MOST_READ else [*errors[: _MOST_READ // 2], *errors[-_MOST_READ // 2 :]]
    keyed = []
    streams: dict[str, int] = {}
    chain = 0
    has_device_failed = False
    for position, outer in enumerate([*kept, *warnings[-_MOST_MESSAGES:]]):
        message = innermost(outer)
        is_device_error = message.is_assertion or bool(re.search(_DEVICE_ERROR, message.text[:200]))
        follows_another = any(stream != message.stream for stream in streams)
        is_aftermath = bool(
            re.match(_RELAYS, message.heading)
            or (is_device_error and has_device_failed)
            or (follows_another and re.search(_LOST_PEER, message.heading))
        )
        has_device_failed |= is_device_error
        if not is_aftermath and (message.exception or message.frames):
            streams.setdefault(message.stream, position)
        chain = chain if message.cause else position
        key = (
            message.is_warning,
            is_aftermath,
            not message.is_assertion,
            not message.python_frames,
            not message.exception,
            streams.get(message.stream, position),
            -chain if message.python_frames else chain,
            position,
        )
        keyed.append((key, message._replace(is_aftermath=is_aftermath)))
    keyed.sort(key=lambda pair: pair[0])
    return tuple(message for _, message in keyed[:_MOST_MESSAGES])
