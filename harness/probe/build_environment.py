"""Makes a virtual environment on top of the stack, so that a build never changes the stack."""

import os
import re
import shlex
import site
import subprocess
import sys

_WRAPPER = '#!/bin/sh\nexec "$(dirname "$0")/python" {} "$@"\n'


def create(folder: str) -> None:
    base = os.path.realpath(sys.executable)
    subprocess.check_call([base, "-I", "-m", "venv", "--without-pip", folder])
    own = os.path.join(folder, "lib", "python{}.{}".format(*sys.version_info), "site-packages")
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    with open(os.path.join(own, "stack.pth"), "w") as links:
        for each in (path for path in sys.path if path in sites):
            links.write("import site; site.addsitedir({})\n".format(ascii(each)))
    # The stack's programs, such as torchrun, must see what the build installs.
    programs = {"pip": _WRAPPER.format("-m pip"), "pip3": _WRAPPER.format("-m pip")}
    for entry in os.scandir(os.path.dirname(sys.executable)):
        if entry.is_file() and os.access(entry.path, os.R_OK):
            with open(entry.path, "rb") as file:
                start = file.read(2048)
            if start.startswith(_WRAPPER.partition("{}")[0].encode()):
                programs.setdefault(entry.name, os.fsdecode(start))
            elif re.match(rb"#!(.*\n'''exec)?.*python[\d.]*\b", start):
                programs.setdefault(entry.name, _WRAPPER.format(shlex.quote(entry.path)))
    for name, script in programs.items():
        path = os.path.join(folder, "bin", name)
        if not os.path.lexists(path):
            with open(path, "wb") as file:
                file.write(os.fsencode(script))
            os.chmod(path, 0o755)


if __name__ == "__main__":
    create(sys.argv[1])
