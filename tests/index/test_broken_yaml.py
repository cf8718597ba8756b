"""A broken operator table loses only the entries that are broken, and names them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opfinder.index.reading import read
from opfinder.indexers.extraction import Extraction
from opfinder.indexers.tables.entries import entries


def entry(name):
    return f"- func: {name}(Tensor self) -> Tensor\n  dispatch:\n    CPU: {name}_cpu\n\n"


def read_table(text):
    found = Extraction()
    kept = {fields.text("func").partition("(")[0]: fields for fields in entries(text, "func", found)}
    return kept, " ".join(found.problems)


def conflict(ours, theirs):
    return f"<<<<<<< HEAD\n{ours}=======\n{theirs}>>>>>>> topic\n"


def test_a_conflict_between_entries_spares_its_neighbours():
    kept, problems = read_table(entry("before") + conflict(entry("ours"), entry("theirs")) + entry("after"))
    assert {name: fields.line for name, fields in kept.items()} == {"before": 1, "after": 16}
    assert problems == "line 5: a merge conflict, so ours, theirs are left out; resolve it"


def test_a_conflict_within_an_entry_costs_that_entry():
    inside = (
        entry("cut").rstrip() + "\n" + conflict("    CUDA: one\n", "    CUDA: two\n") + "    MPS: three\n"
    )
    kept, problems = read_table(entry("before") + inside + entry("after"))
    assert (list(kept), "conflict, so cut is left out" in problems) == (["before", "after"], True)


def test_any_number_of_bad_entries_leaves_the_good_ones():
    text = "".join(entry(f"good{n}") + f"- func: bad{n}(\n  tags: [\n" for n in range(300))
    kept, problems = read_table(text)
    assert (len(kept), "bad299 is left out" in problems) == (300, True)


@given(st.sampled_from("\x01\x7f\t\"'[{&*!%@`|>:?x-"), st.integers(0, 5 * len(entry("op0"))))
def test_a_stray_character_costs_at_most_two_entries_and_none_is_lost_in_silence(character, position):
    text = "".join(entry(f"op{n}") for n in range(5))
    kept, problems = read_table(text[:position] + character + text[position:])
    assert len(kept) >= 3
    assert len(kept) == 5 or problems


@pytest.mark.parametrize(("data", "is_read"), [(b"\0" + b"a" * 500, True), ("text".encode("utf-16"), False)])
def test_one_nul_does_not_make_a_file_binary(tmp_path, data, is_read):
    (tmp_path / "file").write_bytes(data)
    assert bool(read(tmp_path, "file").text) == is_read
