"""Calls rattler, in a process of its own: there it can be interrupted, and gets our proxy and CA.

Reads one JSON request as its argument, and prints the answer.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import SolverError

# The oldest system that the packages must run on.
_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}


async def _solve(request: dict[str, Any]) -> Any:
    formats = rattler.PackageFormatSelection
    try:
        records = await rattler.solve(
            [request["channel"]],
            request["specs"],
            gateway=rattler.Gateway(cache_dir=Path(request["cache"])),
            platforms=[request["subdir"], "noarch"],
            virtual_packages=[
                rattler.GenericVirtualPackage(
                    rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
                )
                for name, version in _SYSTEM.items()
            ],
            package_format_selection=formats.ONLY_TAR_BZ2 if request["tarballs"] else None,
        )
    except SolverError:
        return []
    return [
        {
            "name": record.name.normalized,
            "version": str(record.version),
            "build": str(record.build),
            "subdir": str(record.subdir),
            "url": record.url,
            "sha256": (record.sha256 or b"").hex(),
            "size": record.size or 0,
        }
        for record in sorted(records, key=lambda record: record.name.normalized)
    ]


async def _install(request: dict[str, Any]) -> None:
    records = [
        rattler.RepoDataRecord(
            rattler.PackageRecord(
                name=package["name"],
                version=package["version"],
                build=rattler.BuildString(package["build"]),
                build_number=0,
                subdir=package["subdir"],
                sha256=bytes.fromhex(package["sha256"]),
                size=package["size"],
            ),
            file_name=package["url"].rpartition("/")[2],
            url=package["url"],
            channel=package["url"].rsplit("/", 2)[0],
        )
        for package in request["packages"]
    ]
    cache = Path(request["cache"])
    await rattler.install(records, request["prefix"], cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    asked = json.loads(sys.argv[1])
    print(json.dumps(asyncio.run((_install if "prefix" in asked else _solve)(asked))), flush=True)
    # rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)
