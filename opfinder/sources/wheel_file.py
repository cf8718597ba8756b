"""Copies what is indexed out of a `.whl` file, on first use."""

import zipfile
import zlib
from pathlib import Path

from opfinder.errors import SourceError
from opfinder.index.stamps import stamp
from opfinder.index.wheel.binary import CPU, CUDA, HIP, MACOS_SUFFIX, PYTHON
from opfinder.indexers.corpus import CPP, OPINFO_FILES
from opfinder.sources.cache import tarball_folder
from opfinder.sources.origin import remember_origin
from opfinder.sources.staging import staged

MAX_KEPT_BYTES = 6 * 2**30  # a CUDA wheel needs about 1 GB
_WANTED = (".py", ".yaml", "/METADATA", *CPP, CPU, CUDA, HIP, PYTHON, MACOS_SUFFIX)


def unpacked_wheel(wheel: Path) -> Path:
    """A folder in the cache that is laid out as site-packages is."""
    destination = tarball_folder(wheel, stamp(wheel))
    if destination.is_dir():
        return destination
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [member for member in archive.infolist() if _is_wanted(member.filename)]
            if not any(member.filename == "torch/version.py" for member in members):
                raise SourceError(f"{wheel} is no wheel of torch; for another package, install it")
            if sum(member.file_size for member in members) > MAX_KEPT_BYTES:
                raise SourceError(
                    f"{wheel} is over the limit of {MAX_KEPT_BYTES >> 30} GB; install it instead"
                )
            with staged(destination) as folder:
                for member in members:
                    archive.extract(member, folder)  # which keeps every path inside the folder
                remember_origin(folder, wheel)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError) as error:
        raise SourceError(f"{wheel} is damaged or unreadable ({error}); download it again") from None
    return destination


def _is_wanted(name: str) -> bool:
    is_left_out = name.startswith(("torch/include/ATen/ops/", "torch/testing/_internal/"))
    return name.endswith(_WANTED) and (not is_left_out or bool(OPINFO_FILES.fullmatch(name)))
