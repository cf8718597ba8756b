"""Keeps the compiler's own work out of a trace, so that it shows the kernels that ran."""

import functools
from collections.abc import Callable
from typing import Any

import torch


def leave_out_compiling(pause: Callable[[], None], resume: Callable[[], None]) -> None:
    """Calls `pause` and `resume` around each compilation. It imports no compiler by itself."""
    compile_function: Any = torch.compile

    @functools.cache
    def attach() -> None:
        from torch._dynamo.callback import callback_handler

        callback_handler.register_start_callback(lambda *_: pause())
        callback_handler.register_end_callback(lambda *_: resume())
        # Inductor labels the launches of its Triton kernels only for a profiler that it knows of.
        torch.autograd.profiler._is_profiler_enabled = True

    @functools.wraps(compile_function)
    def compile_unrecorded(*args: Any, **kwargs: Any) -> Any:
        attach()
        return compile_function(*args, **kwargs)

    torch.compile = compile_unrecorded
