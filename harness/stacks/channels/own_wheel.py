"""Handles a framework wheel that the user supplies by path or URL."""

import re
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import parse_wheel_filename

from harness.catalog.builds import PYTHONS, Build
from harness.core.context import Context
from harness.core.errors import HarnessError, Impossible
from harness.core.model.stack import StackRequest
from harness.scenario.axes import is_address
from harness.stacks import downloads
from harness.stacks.index import wheel_fits

CHANNEL = "wheel"


def file_of(context: Context, wheel: str) -> Path:
    """Return the wheel's local path. A URL is downloaded once into HARNESS_HOME."""
    if not is_address(wheel):
        return Path(wheel)
    expected = urlsplit(wheel).fragment.partition("sha256=")[2].lower()
    return downloads.fetch(context, wheel, [expected] if expected else [])


def build_of(request: StackRequest, file: Path) -> Build:
    """Describe the user's wheel as a `Build`, or raise `Impossible` if it can't meet the request.

    CUDA comes from conda-forge only if the cell names a CUDA version and the wheel brings none.
    """
    assert request.framework
    if request.channel:
        raise Impossible(
            f"{file.name} is on no channel. Nearest: the same cell with `channel` left out"
        )
    name, version, _, _ = parse_wheel_filename(file.name)
    fitting = tuple(p for p in PYTHONS if wheel_fits(file.name, request.platform, p))
    if not fitting:
        raise Impossible(
            f"{file.name} is not for Python 3.6 or later on Linux {request.platform}. "
            f"Nearest: {request.framework} {version.base_version}"
        )
    outside = bool(request.cuda) and not _brings_cuda(file)
    if outside and "." not in (request.cuda or ""):
        raise Impossible(
            f"{file.name} takes CUDA from conda-forge, so it needs a full `cuda` version. "
            f"Nearest: CUDA {request.cuda}.0"
        )
    return Build(
        request.framework,
        version.public,
        CHANNEL,
        request.cuda if outside else None,
        name,
        str(version),
        pythons=fitting,
        cudnn_link="conda" if outside else None,
    )


def _brings_cuda(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as wheel:
            names = wheel.namelist()
            metadata = [wheel.read(name) for name in names if name.endswith(".dist-info/METADATA")]
    except (OSError, zipfile.BadZipFile) as error:
        raise HarnessError(f"{file.name} can't be read as a wheel: {error}") from error
    declared = re.compile(
        rb"^Requires-Dist: (nvidia-cuda-runtime|cuda-toolkit)(?!.*extra ==)", re.M
    )
    return any("/libcudart" in name for name in names) or any(map(declared.search, metadata))
