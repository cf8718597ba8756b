"""Reads the user's own inputs from .npy, .safetensors and .pt files, never through pickle."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import safetensors

from opfinder.errors import UsageError
from opfinder.kernels.arrays import Array
from opfinder.runtime.options import OPERAND_DTYPES
from opfinder.runtime.protocol import RawTensor

# A file's tensors. One that cannot be an input stays in it as a description, such as "a sparse tensor".
Entries = dict[str, Array | str]

_SAFETENSORS_DTYPES = {
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BOOL": "bool",
}
_TORCH_SUFFIXES = (".pt", ".pth", ".bin")
_MOST_KEYS_SHOWN = 8


def read_input(name: str, given: str | PathLike[str], load_torch: Callable[[Path, str], Entries]) -> Array:
    """Reads the operand `name` from FILE, or from FILE:KEY. `load_torch` has a worker read a .pt file."""
    path, key = split_key(fspath(given))
    suffix, quoted = path.suffix.lower(), repr(str(path))
    try:
        with path.open("rb"):
            pass
        if suffix == ".npy":
            array = _read_npy(path)
            recipe = f"torch.tensor(np.load({quoted}).astype({array.dtype!r}, 'C'))"
            return replace(array, recipe=recipe)
        if suffix == ".safetensors":
            arrays = {f"[{key!r}]": array for key, array in _read_safetensors(path).items()}
            loader = f"safetensors.torch.load_file({quoted})"
        elif suffix in _TORCH_SUFFIXES:
            arrays, loader = load_torch(path, name), f"torch.load({quoted}, 'cpu', weights_only=True)"
        else:
            raise ValueError("its name does not end in .npy, .safetensors or .pt")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check --input {name}=") from None
    except (ValueError, EOFError, safetensors.SafetensorError) as error:
        raise UsageError(
            f"cannot use {path}: {error}; save the tensor again with numpy.save, torch.save or safetensors"
        ) from None
    suffixes = _by_key(arrays)
    key = _choose(path, list(suffixes), key, name)
    chosen = arrays[suffixes[key]]
    if isinstance(chosen, str):
        raise UsageError(
            f"{f'{key} in {path}' if key else path} is {chosen}, which run does not take; "
            "save it as a dense tensor of a dtype such as float32, and convert it in the expression"
        )
    return replace(chosen, recipe=f"{loader}{suffixes[key]}.detach().contiguous()")


def _by_key(suffixes: Iterable[str]) -> dict[str, str]:
    """Each Python suffix that picks a tensor, such as `['model'][0]`, by the key that users type: `model.0`.

    Suffixes that would share a key are their own keys.
    """
    keys = {s: ".".join(part.strip("'") for part in re.findall(r"\[('.*?'|\d+)\]", s)) for s in suffixes}
    uses = Counter(keys.values())
    return {key if uses[key] == 1 else suffix: suffix for suffix, key in keys.items()}


def split_key(text: str) -> tuple[Path, str | None]:
    """The file and the key of `model.safetensors:fc.weight`."""
    file, colon, key = text.rpartition(":")
    has_key = colon and Path(file).suffix.lower() in (".safetensors", *_TORCH_SUFFIXES)
    return (Path(file).expanduser(), key) if has_key else (Path(text).expanduser(), None)


def _choose(path: Path, keys: list[str], key: str | None, name: str) -> str:
    if not keys:
        raise UsageError(f"{path} holds no tensor; save a tensor, or a dict of tensors")
    if key is None and (name in keys or len(keys) == 1):
        return name if name in keys else keys[0]
    if key is not None and key in keys:
        return key
    listed = sorted(keys)
    some = ", ".join(listed[:_MOST_KEYS_SHOWN])
    if len(listed) > _MOST_KEYS_SHOWN:
        some += ", ..."
    raise UsageError(
        f"{path} has no tensor named {key or name!r}, but {some}; "
        f"pick one with --input {name}={path}:{listed[0]}"
    )


def _read_npy(path: Path) -> Array:
    try:
        # Mapping checks the header against the file's size before anything is allocated, and refuses pickles.
        data = np.lib.format.open_memmap(path, mode="r")
    except Exception:  # NumPy's header parser raises many types
        raise ValueError("it is damaged, or is not a NumPy array of numbers") from None
    if data.dtype.name not in OPERAND_DTYPES:
        raise ValueError(f"torch has no dtype {data.dtype}")
    return Array.of(data, data.dtype.name)


def _read_safetensors(path: Path) -> Entries:
    """Reads the raw entries, since the library's NumPy loader would refuse bfloat16."""
    entries: Entries = {}
    for key, entry in safetensors.deserialize(path.read_bytes()):  # type: ignore[no-untyped-call,unused-ignore]
        if dtype := _SAFETENSORS_DTYPES.get(entry["dtype"]):
            entries[key] = Array.from_raw(RawTensor(dtype, tuple(entry["shape"]), memoryview(entry["data"])))
        else:
            entries[key] = "a {} tensor".format(re.sub(r"^F(?=\d)", "float", entry["dtype"]).lower())
    return entries
