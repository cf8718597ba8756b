"""A command that starts fast because its values need no conversion.

typer converts even plain text through pydantic, and importing that takes longer than a whole lookup.
"""

from typing import Any

from typer.core import TyperCommand


class TextCommand(TyperCommand):
    """For a function that takes only flags, `str` and `list[str]`, with no callbacks or variables.

    typer's parser reads the words, and their text goes to the function as it is. Help, completion and
    a missing argument take typer's usual course.
    """

    # The context is click's or typer's own, by typer's version.
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            values, surplus, _ = self.make_parser(ctx).parse_args(list(args))
            given = {name: value for name, value in values.items() if _is_given(value)}
            known = {parameter.name for parameter in self.params}
            required = {parameter.name for parameter in self.params if parameter.required}
            if not surplus and required <= given.keys() <= known:
                ctx.params.update(given)
                return []
        return super().parse_args(ctx, args)


def _is_given(value: object) -> bool:
    """The parser marks an absent argument by None, an empty tuple or a sentinel."""
    return isinstance(value, bool | str | list | tuple) and value != ()
