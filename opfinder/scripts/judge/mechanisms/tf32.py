"""TF32: a GPU rounds the operands of a float32 product to ten bits, because the job allows it."""

from __future__ import annotations

from opfinder.kernels.results import Cause
from opfinder.runtime.settings import TF32
from opfinder.scripts.results import Remedy


def tf32(error: float, without: float) -> tuple[Cause, Remedy]:
    """The cause and the remedy of an error that is `without` once TF32 is off."""
    text = "TF32 is on for this call, as it is by default for cuDNN. The kernel is not at fault."
    change = (
        "switch TF32 off, with `allow_tf32 = False` in torch.backends.cudnn and torch.backends.cuda.matmul"
    )
    return Cause(TF32.name, TF32.summary, text), Remedy(change, f"an error of {error:.1e}", f"{without:.1e}")
