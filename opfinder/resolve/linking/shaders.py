"""From MPS code to the Metal shaders that it launches, which it names in strings."""

from __future__ import annotations

from pathlib import PurePosixPath

from opfinder.indexers.facts import Function, Use
from opfinder.resolve.linking.catalog import Catalog
from opfinder.resolve.linking.steps import Link, Steps

_SUFFIXES = ("", "_kernel", "_functor")


def shader_links(catalog: Catalog, steps: Steps, path: str, function: Function) -> list[Link]:
    """Only a shader in the function's own file, or in a library that the file includes, can be meant."""
    stems = {
        stem.removesuffix("_metallib") for _, includes in catalog.includes[path] for stem in includes.stems
    }
    links = []
    for _, use in catalog.shader_uses[path]:
        if function.line <= use.line <= function.end_line:
            found = (shader for suffix in _SUFFIXES for shader in catalog.shaders[use.name + suffix])
            visible = [one for one in found if one[0] == path or PurePosixPath(one[0]).stem in stems]
            links += [Link(steps.function(*shader), Use.RETURNED, line=use.line) for shader in visible[:1]]
    return links


def names_in_strings(shader: str) -> list[str]:
    """The strings by which code may name a shader."""
    return list(dict.fromkeys(shader.removesuffix(suffix) for suffix in _SUFFIXES))
