"""Offers the Python API to coding agents over the Model Context Protocol."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from opfinder import __version__
from opfinder.api import Finder
from opfinder.aten.dispatch_keys import DEFAULT_DEVICES
from opfinder.changes.compare import diff
from opfinder.errors import NotFoundError, OpfinderError
from opfinder.render.diff.terminal import WIDEST, difference_lines
from opfinder.render.views import ViewOptions, plain_text
from opfinder.render.where.compact import compact_answer, compact_operators

_INSTRUCTIONS = (
    "Finds where PyTorch operators are implemented by following real registrations. "
    "Prefer it to a text search, which misses generated and macro-made kernels."
)
_MAX_CHARACTERS = 40_000
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_RUNS_CODE = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)

Query = Annotated[
    str, Field(description="Such as torch.div, Tensor.add_, F.softmax, aten::mm or a C++ name.")
]
Devices = Annotated[tuple[str, ...], Field(description="Such as cpu, cuda, mps.")]
Everything = Annotated[bool, Field(description="Also the side branches and helpers. Much longer.")]
SourceName = Annotated[str, Field(description="A checkout, a release tarball, or a fetched version.")]


def build_server(
    source: str | None = None, extra: Sequence[Path] = (), *, allow_run: bool = False
) -> MCPServer[Any]:
    server: MCPServer[Any] = MCPServer(
        "opfinder", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING"
    )
    tools = _Tools(source, extra)
    offered: dict[Callable[..., str], ToolAnnotations] = {
        **dict.fromkeys((tools.where, tools.callers, tools.ops, tools.diff), _READS),
        **dict.fromkeys((tools.trace, tools.run) if allow_run else (), _RUNS_CODE),
    }
    for tool, annotations in offered.items():
        server.add_tool(tool, annotations=annotations, structured_output=False)
    return server


class _Tools:
    """The docstrings below are what an agent reads."""

    def __init__(self, source: str | None, extra: Sequence[Path]) -> None:
        self._source, self._extra = source, extra
        self._lock = Lock()  # calls come on threads, and two must not index the same edit or share stdout

    def where(
        self,
        query: Query,
        devices: Devices = DEFAULT_DEVICES,
        backward: Annotated[bool, Field(description="The gradient's code instead.")] = False,
        everything: Everything = False,
    ) -> str:
        """The kernels that implement a PyTorch call, best first, and the trail from Python down to them."""
        with self._finder() as finder:
            answer = finder.where(query, devices, backward=backward, complete=everything)
            return _reply(compact_answer(answer, everything), finder.notices)

    def callers(
        self, name: Annotated[str, Field(description="A C++ function, kernel or dispatch stub.")]
    ) -> str:
        """The operators that reach a C++ function, kernel or stub, each with its path down to it."""
        with self._finder() as finder:
            return _reply(compact_answer(finder.callers(name)), finder.notices)

    def ops(
        self,
        pattern: Annotated[
            str | None, Field(description="Part of a name, or a glob such as upsample*.")
        ] = None,
        mutating: bool = False,
        views: bool = False,
        has_out: bool = False,
        methods: bool = False,
        device: Annotated[str | None, Field(description="Only those with a kernel for this device.")] = None,
        limit: Annotated[int, Field(ge=1, le=500)] = 50,
    ) -> str:
        """Operator schemas. Flags keep those that write an input, return a view, take out= or are methods."""
        with self._finder() as finder:
            found = finder.operators(
                pattern, mutating=mutating, views=views, has_out=has_out, methods=methods, device=device
            )
            return _reply(compact_operators(found, finder.source, limit), finder.notices)

    def diff(
        self,
        query: Query,
        before: SourceName,
        after: Annotated[str | None, Field(description="Likewise. Default: the source in use.")] = None,
        devices: Devices = DEFAULT_DEVICES,
        everything: Everything = False,
    ) -> str:
        """What changed in an operator's trail and kernel code between two PyTorch sources."""
        with self._finder(before) as old:
            new = Finder(after or self._source, extra=self._extra)
            options = ViewOptions(everything, width=WIDEST)
            lines = difference_lines(diff(query, old, new, devices), options, how_to_see_all="set everything")
            notices = [*old.workspace.index_notices, *new.workspace.index_notices]
            return _reply(plain_text(lines), notices)

    def trace(self, code: str, setup: str = "", device: str = "cpu") -> str:
        """Runs Python code with the user's rights. Gives the ATen ops it calls and its effects on memory."""
        from opfinder.render.trace.terminal import trace_lines
        from opfinder.tracing.api import trace

        with self._finder() as finder:
            lines = trace_lines(trace(code, setup=setup, device=device, finder=finder))
            return _reply(plain_text(lines), finder.notices)

    def run(
        self,
        op: Annotated[str, Field(description="An operator or a Python expression, such as div or x / 3.")],
        devices: Annotated[tuple[str, ...], Field(description="Such as cpu, cuda, cpu:avx2.")] = (),
        dtypes: tuple[str, ...] = (),
    ) -> str:
        """Runs an operator or expression with the user's rights, and explains where results differ."""
        from opfinder.kernels.harness import run
        from opfinder.render.run.terminal import run_lines

        with self._finder() as finder:
            result = run(op, devices=devices or None, dtypes=dtypes, finder=finder)
            return _reply(plain_text(run_lines(result, ViewOptions())), finder.notices)

    @contextmanager
    def _finder(self, source: str | None = None) -> Iterator[Finder]:
        """A new finder for each call, since the agent edits between calls. Our errors become the tool's."""
        try:
            with self._lock:
                yield Finder(self._source if source is None else source, extra=self._extra)
        except OpfinderError as error:
            similar = error.suggestions if isinstance(error, NotFoundError) else ()
            raise ToolError(
                f"{error}; did you mean: {', '.join(similar)}" if similar else str(error)
            ) from None


def _reply(text: str, notices: Sequence[str]) -> str:
    """The text, cut to a size that an agent can take, and then the notices."""
    if len(text) > _MAX_CHARACTERS:
        text = text[:_MAX_CHARACTERS].rpartition("\n")[0] + "\n... cut short; ask for less"
    return "\n".join([text.rstrip(), *(f"notice: {notice}" for notice in dict.fromkeys(notices))])
