"""Cuts a YAML list that does not parse into its entries, so that only the broken ones are lost."""

import re
from collections.abc import Iterator
from typing import NamedTuple

ENTRY_START = re.compile(r"^-(?=\s|$)", re.MULTILINE)
_NAME = re.compile(r"\b(?:func|name): *([\w.]+)")
_MARKER = re.compile(r"(<{7}|\|{7}|={7}|>{7})(?:\s|$)")
_MOST_NAMED = 8


class Block(NamedTuple):
    """A line that is not indented, with the indented ones below it."""

    offset: int  # the lines before it
    text: str

    @property
    def is_entry(self) -> bool:
        return bool(ENTRY_START.match(self.text))

    @property
    def continues_entry(self) -> bool:
        """Whether its first line stands in the middle of the entry before it."""
        first, _, rest = self.text.partition("\n")
        return not self.is_entry and not _NAME.search(first) and bool(rest.strip())


def intact_blocks(text: str, problems: list[str]) -> Iterator[Block]:
    """The entries that no merge conflict or stray line touches. The others are reported."""
    blocks = _blocks(text)
    held: list[Block] = []  # the last entry, until it is known to be whole
    position = 0
    while position < len(blocks):
        block = blocks[position]
        if block.is_entry:
            yield from held
            held, position = [block], position + 1
            continue
        end = _conflict_end(blocks, position)
        damaged = blocks[position:end]
        # The entry above is cut if a side of the conflict, or the lines below a stray one, go on with it.
        if any(one.continues_entry for one in damaged[:-1] or damaged):
            damaged, held = held + damaged, []
        lost = left_out("\n".join(one.text for one in damaged))
        if _MARKER.match(block.text):
            problems.append(f"line {block.offset + 1}: a merge conflict{lost}; resolve it")
        else:
            problems.append(f"line {block.offset + 1}: broken YAML (a line that starts no entry){lost}")
        position = end
    yield from held


def left_out(text: str) -> str:
    """Names the entries in a text, as the end of a message."""
    names = list(dict.fromkeys(_NAME.findall(text)))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return (
        f", so {', '.join(names[:_MOST_NAMED])}{more} {'is' if len(names) == 1 else 'are'} left out"
        if names
        else ""
    )


def _blocks(text: str) -> list[Block]:
    # Comments go first, since a stray character in one must cost nothing.
    lines = ["" if line.lstrip().startswith("#") else line for line in text.split("\n")]
    starts = [number for number, line in enumerate(lines) if line and not line[0].isspace()]
    first = next((number for number, line in enumerate(lines) if line.strip()), None)
    if first is not None and first not in starts[:1]:
        starts.insert(0, first)
    ends = [*starts[1:], len(lines)]
    return [Block(start, "\n".join(lines[start:end])) for start, end in zip(starts, ends, strict=False)]


def _conflict_end(blocks: list[Block], start: int) -> int:
    """The position after a conflict that opens at `start`, or else after that one block."""
    if blocks[start].text.startswith("<" * 7):
        for position in range(start + 1, len(blocks)):
            if blocks[position].text.startswith(">" * 7):
                return position + 1
            if blocks[position].text.startswith("<" * 7):
                break
    return start + 1
