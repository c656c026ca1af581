"""Run a snippet across CUDA stacks and see which ones reproduce a failure."""

__version__ = "0.1.0"

__all__ = ["__version__"]
