"""From a registration, of a stub's kernel or an operator's, to the function that it names."""

from __future__ import annotations

from opfinder.aten.names import base_name
from opfinder.indexers.facts import Registration, last_name
from opfinder.model import Role
from opfinder.resolve.linking.functions import CallOrigin, FunctionFinder, by_element_type
from opfinder.resolve.linking.steps import Link, Steps, TrailStep

NO_DEFINITION = "no definition found in the indexed source"


def registered_links(
    functions: FunctionFinder, steps: Steps, path: str, registration: Registration, role: Role, device: str
) -> list[Link]:
    """The registered function. Where it has no name or no definition, the registration stands for it."""
    kernel = registration.kernel
    if path.endswith(".py") and (definition := functions.python_kernel(path, kernel)):
        return [Link(steps.python(path, definition), role=role, device=device)]
    found = functions.registered(kernel, CallOrigin(path)) if kernel else []
    if found:
        usual, _ = by_element_type(found, "", None)
        return [
            Link(steps.function(*pair), inferred=len(usual) > 1, role=role, device=device) for pair in usual
        ]
    if not registration.line:  # a library's, with no source
        step = TrailStep(role, kernel, path or None, note="new; the wheel has its name, and not its source")
        return [Link(steps.once(step), role=role, device=device)]
    step = TrailStep(
        role,
        last_name(kernel) if kernel else base_name(registration.target),
        path,
        registration.line,
        note=f"registered here; {NO_DEFINITION if kernel else 'a lambda'}",
        undefined=bool(kernel),
    )
    return [Link(steps.once(step), role=role, device=device)]
