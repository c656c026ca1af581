"""Prints what a stack says of itself, as JSON on the last line. It is asked once, when built."""

import csv
import json
import os
import re

from . import loaded


def top_level_modules(metadata: str) -> "dict[str, str]":
    try:
        with open(os.path.join(metadata, "RECORD"), encoding="utf-8") as record:
            paths = [row[0] for row in csv.reader(record) if row]
    except (OSError, ValueError):
        return {}
    matches = (re.match(r"(\w+)(?:/__init__\.py|\.py|\.[\w.-]*so)$", path) for path in paths)
    folder = os.path.realpath(os.path.dirname(metadata))
    return {match.group(1): folder for match in matches if match}


def cudnn_version(number: int) -> str:
    major, rest = divmod(number, 10000 if number >= 90000 else 1000)
    return "{}.{}.{}".format(major, *divmod(rest, 100))


def about_torch() -> "dict[str, object]":
    import torch

    cudnn = torch.backends.cudnn.version() if torch.version.cuda else None
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    return {
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda and ".".join(torch.version.cuda.split(".")[:2]),
        "cudnn": cudnn_version(cudnn) if cudnn else None,
        "sass": flags and [".".join(pair) for pair in re.findall(r"sm_(\d+)(\d)", flags)],
    }


def main() -> None:
    distributions = loaded.distributions()
    description: "dict[str, object]" = dict(loaded.python())
    description["packages"] = {name: found[0] for name, found in distributions.items()}
    description["modules"] = {
        name: top_level_modules(found[1]) for name, found in distributions.items()
    }
    if "torch" in distributions:
        description.update(about_torch())
    description["libraries"] = loaded.nvidia_libraries()
    print("\n" + json.dumps(description))


if __name__ == "__main__":
    main()
