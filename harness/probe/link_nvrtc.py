"""Links libnvrtc.so beside cuDNN, in the environment of the Python that runs this.

From 8.7, cuDNN opens NVRTC by its unversioned name, which no wheel provides, and aborts without it.
"""

import glob
import os
import sysconfig


def link_nvrtc(site: str) -> None:
    def find(name: str) -> "list[str]":
        folders = [os.path.join(glob.escape(site), each) for each in ("nvidia/*/lib", "torch/lib")]
        return sorted(path for each in folders for path in glob.glob(os.path.join(each, name)))

    links = {os.path.basename(path): path for path in find("libnvrtc-builtins*.so*")}
    for path in find("libnvrtc*.so.*"):
        if "builtins" not in os.path.basename(path) and ".alt." not in os.path.basename(path):
            links.setdefault("libnvrtc.so", path)
    for folder in {os.path.dirname(path) for path in find("libcudnn*.so.*")}:
        for name, target in links.items():
            if not os.path.lexists(os.path.join(folder, name)):
                os.symlink(os.path.relpath(target, folder), os.path.join(folder, name))


if __name__ == "__main__":
    link_nvrtc(sysconfig.get_path("platlib"))
