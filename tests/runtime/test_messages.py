import io
import signal
from dataclasses import dataclass

import pytest

from opfinder.runtime.messages import MessageFile, WorkerExit, receive, send


@dataclass(frozen=True)
class Parcel:
    label: str
    contents: tuple = ()


PARCELS = [
    Parcel("first", (memoryview(b"\0opfinder 3\nabc"), memoryview(b""), memoryview(bytearray(range(256))))),
    Parcel("second\nline"),
]


def framed(*messages):
    stream = io.BytesIO()
    for message in messages:
        send(stream, message)
    return stream.getvalue()


def test_messages_arrive_whole_after_what_an_interpreter_printed():
    stream = io.BytesIO(b"a warning\nand half a line" + framed(*PARCELS))
    assert [receive(stream), receive(stream)] == PARCELS
    with pytest.raises(EOFError):
        receive(stream)


def test_a_file_cut_at_any_byte_gives_the_whole_messages_and_later_the_rest(tmp_path):
    path, written, first_size = tmp_path / "events", framed(*PARCELS), len(framed(PARCELS[0]))
    for cut in range(len(written)):
        reader = MessageFile(path)
        path.write_bytes(written[:cut])
        early = reader.receive()
        assert early == (PARCELS[:1] if cut >= first_size else [])
        path.write_bytes(written)
        assert early + reader.receive() == PARCELS


def test_a_file_is_empty_until_its_first_message(tmp_path):
    reader = MessageFile(tmp_path / "events")
    assert reader.receive() == []
    MessageFile(tmp_path / "events").send(PARCELS[0])
    assert reader.receive() == PARCELS[:1]


def test_the_end_of_a_worker_is_described():
    assert str(WorkerExit(3)) == WorkerExit(3).explained == "exited with status 3"
    assert str(WorkerExit(-signal.SIGABRT)) == "killed by SIGABRT"
    assert WorkerExit(-signal.SIGKILL).explained == "killed by SIGKILL (often for lack of memory)"
    assert WorkerExit(-signal.SIGSEGV).explained.startswith("killed by SIGSEGV (segmentation fault")
