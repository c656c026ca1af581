"""Groups a stack's packages from the most shared to the least."""

from harness.model import Package, Stack

_ORDER = ("cuda", "cudnn", "framework", "packages")
# Releases that share the rest of their NVIDIA libraries often differ in these.
_FOLLOW_THE_FRAMEWORK = ("nvidia-nccl", "nvidia-nvjitlink", "nvidia-nvshmem", "nvidia-cusparselt")


def _group(name: str) -> str:
    if name in ("torch", "triton") or name.startswith(_FOLLOW_THE_FRAMEWORK):
        return "framework"
    if name.startswith("nvidia-cudnn-cu"):
        return "cudnn"
    return "cuda" if name.startswith("nvidia-") else "packages"


def package_groups(stack: Stack) -> dict[str, tuple[Package, ...]]:
    groups = {name: tuple(p for p in stack.packages if _group(p.name) == name) for name in _ORDER}
    return {name: packages for name, packages in groups.items() if packages}


def needs_compiler(stack: Stack) -> bool:
    """Triton and `torch.compile`, new in torch 2, call gcc and g++ while the code runs."""
    return any(
        package.name == "triton" or (package.name == "torch" and package.version[:2] != "1.")
        for package in stack.packages
    )
