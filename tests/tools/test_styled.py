"""The styled text of lookups must look as rich's would."""

import io
import re

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from opfinder.render.styled import Text

STYLES = st.sampled_from(["", "bold", "dim", "cyan", "bold red", "dim green"])
SPANS = st.tuples(st.text("a [b]│é漢", max_size=4), STYLES, st.sampled_from([None, "file:///a.cpp"]))


@given(st.lists(SPANS, max_size=4), st.booleans())
def test_codes_and_width_are_those_of_rich(spans, has_colour):
    line = Text.assemble(*(Text(*span) for span in spans))
    console = Console(
        file=io.StringIO(), force_terminal=True, color_system="standard", no_color=not has_colour
    )
    console.print(line, end="", soft_wrap=True)
    assert line.with_codes(has_colour) == re.sub(r"id=[\w-]+", "", console.file.getvalue())
    assert line.cell_len == line.__rich__().cell_len
