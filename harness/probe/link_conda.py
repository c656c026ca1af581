"""Makes what conda installed usable from the virtual environment of the Python that runs this.

The argument `cuda` lays NVIDIA's files out as an installation of CUDA, in the environment's `cuda`
folder. No other libraries of conda's are linked, since they must not get in front of the system's.
The argument `scripts` gives conda's Python programs the environment's interpreter.
"""

import glob
import os
import re
import shlex
import sys
import sysconfig

_LIBRARY = re.compile(r"lib(cud(?!a\.)|cub|cuf|cur(?!l)|cus|cupti|nv(?!idia)|nccl).*\.so")


def link_cuda(venv: str, conda: str, site: str) -> None:
    def find(*patterns: str) -> "list[str]":
        roots = (glob.escape(conda), os.path.join(glob.escape(site), "nvidia", "*"))
        return [p for root in roots for each in patterns for p in sorted(glob.glob(root + each))]

    libraries = [path for path in find("/lib/lib*") if _LIBRARY.match(os.path.basename(path))]
    folders = {
        "lib64": libraries,
        "bin": find("/bin/ptxas", "/bin/nvlink"),
        "nvvm/libdevice": find("/nvvm/libdevice/*.bc", "/lib/libdevice*.bc"),
    }
    for folder, targets in folders.items():
        os.makedirs(os.path.join(venv, "cuda", folder), exist_ok=True)
        for target in targets:
            link = os.path.join(venv, "cuda", folder, os.path.basename(target))
            if not os.path.lexists(link):
                os.symlink(target, link)


def link_scripts(venv: str, conda: str) -> None:
    for path in glob.glob(os.path.join(glob.escape(conda), "bin", "*")):
        copy = os.path.join(venv, "bin", os.path.basename(path))
        if os.path.lexists(copy) or not os.path.isfile(path):
            continue
        with open(path, "rb") as file:
            start = file.read(2048)
        # An installer moves a path that is long, or has a space, to the second line.
        if re.match(rb"#!(.*\n'''exec)?.*python[\d.]*\b", start):
            with open(copy, "w") as script:
                script.write(
                    '#!/bin/sh\nexec "$(dirname "$0")/python" {} "$@"\n'.format(shlex.quote(path))
                )
            os.chmod(copy, 0o755)


if __name__ == "__main__":
    if "cuda" in sys.argv:
        link_cuda(sys.prefix, sys.base_prefix, sysconfig.get_path("platlib"))
    if "scripts" in sys.argv:
        link_scripts(sys.prefix, sys.base_prefix)
