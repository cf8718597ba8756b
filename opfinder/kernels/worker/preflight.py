"""Tells that CUDA cannot work without importing torch, which would double the time of a run."""

from __future__ import annotations

import ctypes
import importlib.util
import runpy
import sys
from pathlib import Path


def why_no_cuda() -> str | None:
    """None if only torch itself can tell."""
    spec = importlib.util.find_spec("torch")
    version_file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    if not version_file or not version_file.is_file():
        return None
    build = runpy.run_path(str(version_file))
    if build.get("hip"):  # ROCm answers to the name cuda
        return None
    if not build.get("cuda"):
        return f"torch {build['__version__']} was built without CUDA"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return f"torch {build['__version__']} finds no NVIDIA driver"
    return None
