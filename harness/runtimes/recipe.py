"""A stack as Dockerfile layers, from the templates in `images/`.

`render` joins the layers into one Dockerfile. A run builds each as an image of its own, so that
stacks share them whatever the builder's cache does.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from harness.context import Context
from harness.files import bundled
from harness.model import CondaPackage, Stack
from harness.runtimes.transport import FIND_HOOK, PROBE_DIR
from harness.stacks import conda, uv
from harness.stacks.layers import needs_compiler, package_groups
from harness.text import without_credentials
from harness.versions import leading

DEFAULT_BASE_IMAGE = "debian:12-slim"
PYTHON = "/opt/venv/bin/python"
PTX_CACHE = "/var/cache/ptx"
DOCKER_PLATFORMS = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Layer:
    title: str
    instructions: str
    files: Mapping[str, bytes]  # its part of the build context
    download_bytes: int = 0


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled("images")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _render(template: str, **values: object) -> str:
    return _templates().get_template(f"{template}.j2").render(values)


def layers(context: Context, stack: Stack) -> list[Layer]:
    found = [_tools(context)]
    if needs_compiler(stack):
        found.append(Layer("gcc and g++", _render("compiler.Dockerfile"), {}))
    found.append(
        Layer(
            f"Python {stack.python}",
            _render("python.Dockerfile", python=stack.python, series=leading(stack.python, 2)),
            {"python.lock": _explicit(stack.interpreter), "harness.pth": f"{FIND_HOOK}\n".encode()},
            sum(package.size for package in stack.interpreter),
        )
    )
    for group, packages in package_groups(stack).items():
        files = {f"{group}.txt": uv.requirements_text(packages).encode()}
        links_nvrtc = group == "framework" and stack.cudnn and not stack.cudnn.startswith("7.")
        if links_nvrtc:
            files["link_nvrtc.py"] = (PROBE_DIR / "link_nvrtc.py").read_bytes()
        title = {
            "cuda": "CUDA's libraries",
            "cudnn": f"cuDNN {packages[0].version}",
            "framework": next((f"torch {p.version}" for p in packages if p.name == "torch"), group),
            "packages": "Python packages",
        }[group]
        instructions = _render(
            "packages.Dockerfile",
            title=title,
            lock=f"{group}.txt",
            uv_compiles=uv.compiles_for(stack.python),
            links_nvrtc=links_nvrtc,
            index_arguments=sorted(context.settings.network.index_variables),
        )
        found.append(Layer(title, instructions, files, sum(package.size for package in packages)))
    return found


def _tools(context: Context) -> Layer:
    micromamba = conda.named(conda.solve(context, "micromamba 2.*", tarballs=True), "micromamba")
    installer = conda.solve(context, "uv >=0.9,<0.14")
    conda.named(installer, "uv")
    files = {"uv.lock": _explicit(installer)}
    ca_bundle = context.settings.network.ca_bundle
    if ca_bundle:
        files["ca-bundle.crt"] = _certificates(ca_bundle)
    instructions = _render(
        "tools.Dockerfile", micromamba=micromamba, own_ca=bool(ca_bundle), ptx_cache=PTX_CACHE
    )
    download = micromamba.size + sum(package.size for package in installer)
    return Layer("system libraries and installers", instructions, files, download)


def _certificates(bundle: Path) -> bytes:
    """The certificates alone: a PEM file can also hold a private key."""
    pattern = rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"
    return b"".join(each + b"\n" for each in re.findall(pattern, bundle.read_bytes(), re.DOTALL))


def _explicit(packages: Sequence[CondaPackage]) -> bytes:
    lines = ["@EXPLICIT", *(f"{package.url}#sha256:{package.sha256}" for package in packages)]
    return "\n".join([*lines, ""]).encode()


def write_context(folder: Path, dockerfile: str, parts: Sequence[Layer]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "Dockerfile").write_bytes(dockerfile.encode())
    for layer in parts:
        for name, content in layer.files.items():
            (folder / name).write_bytes(content)


def render(context: Context, stack: Stack, folder: Path) -> None:
    """One build context for the whole stack. It holds no credential."""
    settings = context.settings
    parts = layers(context, stack)
    dockerfile = _render(
        "stack.Dockerfile",
        stack=stack,
        base_image=settings.base_image or DEFAULT_BASE_IMAGE,
        platform=DOCKER_PLATFORMS[stack.platform],
        index={k: without_credentials(v) for k, v in settings.network.index_variables.items()},
        layers=parts,
    )
    write_context(folder, dockerfile, parts)
