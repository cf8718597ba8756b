import pytest

from opfinder.index.reading import IndexedFile, packed_mentions
from opfinder.index.store import Index
from opfinder.index.writer import IndexWriter


def layer(files):
    writer = IndexWriter()
    for path, (rows, mentions) in files.items():
        writer.set_facts(writer.add_file(path), IndexedFile(path, b"1", rows, packed_mentions(mentions), []))
    return writer.layer


@pytest.fixture
def index():
    pytorch = {
        "b.cpp": ([("fn:add", "b1 calls mul"), ("fn:add", "b2"), ("op:add_", "b3")], {"mul"}),
        "a.cpp": ([("fn:add", "a1 says mul"), ("fn:a%d", "a2"), ("fn:é", "a3")], set()),
    }
    extension = {"/ext/c.cpp": ([("fn:add", "c1 calls mul")], {"mul"})}
    return Index([layer(pytorch), layer(extension)])


def payloads(rows):
    return [row.payload[:2] for row in rows]


def test_rows_come_by_path_then_as_emitted_with_extensions_last(index):
    assert payloads(index.get("fn:add")) == ["a1", "b1", "b2", "c1"]
    assert payloads(index.in_file("b.cpp")) == ["b1", "b2", "b3"]
    assert index.paths() == ["a.cpp", "b.cpp", "/ext/c.cpp"]


def test_rows_are_distinct_across_layers_and_the_same_in_every_lookup(index):
    assert len(set(index.scan(""))) == 7
    assert set(index.get("fn:add")) < set(index.scan("fn:"))


def test_a_prefix_is_text_not_a_pattern(index):
    assert index.keys("fn:") == ["fn:a%d", "fn:add", "fn:é"]
    assert index.keys("fn:a%") == ["fn:a%d"]
    assert index.keys("fn:a_") == []


def test_mentioning_needs_both_the_mention_and_the_text(index):
    assert payloads(index.mentioning("mul")) == ["b1", "c1"]
    assert index.mentioning("calls") == []


@pytest.mark.parametrize("text", ["' OR 1=1 --", "fn:\udcff", "fn:add\0"])
def test_odd_text_matches_nothing(index, text):
    assert index.get(text) == index.keys(text) == index.in_file(text) == index.mentioning(text) == []
