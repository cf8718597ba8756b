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
from opfinder.cli.mcp_commands import run_command
from opfinder.errors import NotFoundError, OpfinderError, UsageError
from opfinder.render.diff.terminal import WIDEST, difference_lines
from opfinder.render.views import ViewOptions, plain_text
from opfinder.render.where.affected import affected_lines, suite_lines
from opfinder.render.where.compact import compact_answer, compact_operators

_INSTRUCTIONS = (
    "Finds where PyTorch operators are implemented by following real registrations. "
    "Prefer it to a text search, which misses generated and macro-made kernels."
)
_MAX_CHARACTERS = 40_000
_LONGEST_ERROR = 4_000
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_RUNS_CODE = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)

Query = Annotated[
    str, Field(description="Such as torch.div, Tensor.add_, F.softmax, aten::mm or a C++ name.")
]
Devices = Annotated[tuple[str, ...], Field(description="Such as cpu, cuda, mps.")]
Targets = Annotated[tuple[str, ...], Field(description="Such as cpu, cuda, cpu:avx2, cpu+autocast=bfloat16.")]
Device = Annotated[str | None, Field(description="One device, in place of `devices`.")]
Everything = Annotated[bool, Field(description="Also the side branches and helpers. Much longer.")]
SourceName = Annotated[str, Field(description="A checkout, a release tarball, or a fetched version.")]


class _Server(MCPServer[Any]):
    """The SDK's server ignores an argument that it does not know, and puts no limit on an error."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        try:
            for tool in await self.list_tools():
                known = tool.input_schema["properties"]
                if tool.name == name and (unknown := [key for key in arguments if key not in known]):
                    raise ToolError(f"{name} has no argument {unknown[0]!r}; it takes {', '.join(known)}")
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            if len(str(error)) <= _LONGEST_ERROR:
                raise
            half = _LONGEST_ERROR // 2  # the cause is at the start, and the next step at the end
            raise ToolError(f"{str(error)[:half]} ... {str(error)[-half:]}") from None


def build_server(
    source: str | None = None, extra: Sequence[Path] = (), *, allow_run: bool = False
) -> MCPServer[Any]:
    server = _Server("opfinder", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING")
    tools = _Tools(source, extra)
    offered: dict[Callable[..., object], ToolAnnotations] = {
        **dict.fromkeys((tools.where, tools.callers, tools.ops, tools.affected, tools.diff), _READS),
        **dict.fromkeys(
            (tools.trace, tools.run, tools.run_script, tools.used_by) if allow_run else (), _RUNS_CODE
        ),
    }
    for tool, annotations in offered.items():
        server.add_tool(tool, annotations=annotations, structured_output=False)
    return server


class _Tools:
    """The docstrings below are what an agent reads."""

    def __init__(self, source: str | None, extra: Sequence[Path]) -> None:
        self._source, self._extra = source, extra
        self._lock = Lock()  # calls come on threads, and two must not index the same edit

    def where(
        self,
        query: Query,
        devices: Devices = DEFAULT_DEVICES,
        backward: Annotated[bool, Field(description="The gradient's code instead.")] = False,
        everything: Everything = False,
        device: Device = None,
        layers: Annotated[
            bool, Field(description="Also autocast, autograd, vmap, meta and Inductor.")
        ] = False,
        tests: Annotated[bool, Field(description="Also its OpInfo entries and tests.")] = False,
    ) -> str:
        """The kernels that implement a PyTorch call, best first, and the trail from Python down to them."""
        with self._finder() as finder:
            answer = finder.where(
                query, _devices(device, devices), backward=backward, complete=everything, layers=layers
            )
            suites = (
                plain_text(suite_lines(finder.tests(query), ViewOptions(everything, WIDEST))) if tests else ""
            )
            return _reply(f"{compact_answer(answer, everything)}\n{suites}", finder.notices)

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

    def affected(
        self,
        places: Annotated[
            tuple[str, ...], Field(description="FILE or FILE:LINE. Default: the git diff.")
        ] = (),
        base: Annotated[str | None, Field(description="The commit to compare with. Default: main.")] = None,
        everything: Everything = False,
    ) -> str:
        """The operators that a change to PyTorch reaches, their tests, and pytest commands for them."""
        with self._finder() as finder:
            lines = affected_lines(finder.affected(places, base=base), ViewOptions(everything, WIDEST))
            return _reply(plain_text(lines), finder.notices)

    def diff(
        self,
        query: Query,
        before: SourceName,
        after: Annotated[str | None, Field(description="Likewise. Default: the source in use.")] = None,
        devices: Devices = DEFAULT_DEVICES,
        everything: Everything = False,
        device: Device = None,
    ) -> str:
        """What changed in an operator's trail and kernel code between two PyTorch sources."""
        with self._finder(before) as old:
            new = Finder(after or self._source, extra=self._extra)
            options = ViewOptions(everything, width=WIDEST)
            difference = diff(query, old, new, _devices(device, devices))
            lines = difference_lines(difference, options, how_to_see_all="set everything")
            notices = [*old.workspace.index_notices, *new.workspace.index_notices]
            return _reply(plain_text(lines), notices)

    async def trace(
        self,
        code: str,
        setup: str = "",
        device: str = "cpu",
        keys: Annotated[bool, Field(description="Also the dispatch keys that each call passes.")] = False,
    ) -> str:
        """Runs Python code with the user's rights. Gives the ATen ops it calls and its effects on memory."""
        return await self._command(
            ["trace", f"--setup={setup}", f"--device={device}", *["--keys"] * keys, "-"], code
        )

    async def run(
        self,
        op: Annotated[str, Field(description="An operator or a Python expression, such as div or x / 3.")],
        devices: Targets = (),
        dtypes: tuple[str, ...] = (),
        thorough: Annotated[
            bool, Field(description="Also other dtypes, arguments and compile. Slow.")
        ] = False,
        device: Device = None,
    ) -> str:
        """Runs an operator or expression with the user's rights, and explains where results differ."""
        options = [*_each("--devices", _devices(device, devices, ())), *_each("--dtype", dtypes)]
        return await self._command(["run", *options, *["--thorough"] * thorough, "-"], op)

    async def run_script(
        self,
        script: Annotated[str, Field(description="The path of a Python file.")],
        arguments: tuple[str, ...] = (),
        devices: Targets = (),
        modules: Annotated[tuple[str, ...], Field(description="Only these, such as blocks.*.attn.")] = (),
        steps: Annotated[tuple[str, ...], Field(description="Only these, such as 300 or 10-20.")] = (),
        nan_only: bool = False,
        timeout: Annotated[float, Field(ge=0, description="Seconds; 0 for no limit.")] = 600,
        device: Device = None,
    ) -> str:
        """Runs a script with the user's rights, and names the call to blame for a NaN or a difference."""
        options = [
            *_each("--devices", _devices(device, devices, ())),
            *_each("--module", modules),
            *_each("--steps", steps),
            *["--nan-only"] * nan_only,
        ]
        words = ["run", f"--file={script}", f"--timeout={timeout}", *options, "--", *arguments]
        return await self._command(words, from_end=True)  # the report follows the script's own output

    async def used_by(
        self,
        script: Annotated[str, Field(description="The path of a Python file.")],
        device: Annotated[str, Field(description="Such as mps, xpu or privateuse1.")],
        arguments: tuple[str, ...] = (),
    ) -> str:
        """Runs a script on the CPU with the user's rights, and lists its operators that a backend lacks."""
        words = ["ops", f"--used-by={script}", f"--device={device}", "--", *arguments]
        return await self._command(words, from_end=True)

    async def _command(self, words: list[str], feed: str = "", from_end: bool = False) -> str:
        """Code runs under a command of its own, which a cancelled call can stop and which blocks nothing."""
        command, *rest = words
        sources = [*_each("--source", [self._source] if self._source else []), *_each("--extra", self._extra)]
        done = await run_command([command, *sources, *rest], feed, _MAX_CHARACTERS + 1, from_end)
        if not done.output.strip() or done.status == UsageError.exit_code:
            raise ToolError("; ".join(done.notices) or f"opfinder {command} ended with status {done.status}")
        return _reply(done.output[-_MAX_CHARACTERS:] if from_end else done.output, done.notices)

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


def _devices(
    device: str | None, devices: Sequence[str], default: Sequence[str] = DEFAULT_DEVICES
) -> Sequence[str]:
    if device is not None and tuple(devices) != tuple(default):
        raise ToolError("give device or devices, not both")
    return devices if device is None else (device,)


def _each(flag: str, values: Sequence[object]) -> list[str]:
    """With `=`, so that no value can be taken for an option."""
    return [f"{flag}={value}" for value in values]


def _reply(text: str, notices: Sequence[str]) -> str:
    """The text, cut to a size that an agent can take, and then the notices."""
    if len(text) > _MAX_CHARACTERS:
        text = text[:_MAX_CHARACTERS].rpartition("\n")[0] + "\n... cut short; ask for less"
    return "\n".join([text.rstrip(), *(f"notice: {notice}" for notice in dict.fromkeys(notices))])
