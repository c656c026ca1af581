"""Keeps imports fast in a stack that the code can't write to.

Python would cache what it compiles beside the source. The code's processes report those sources
instead, and the supervisor compiles them afterwards, so no code can plant bytecode in a stack.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Sequence

_importlib: "Any" = sys.modules["_frozen_importlib_external"]


def report_uncached(write: "Callable[..., None]") -> None:
    """Make this process write an event for each Python source file that it has to compile."""
    cache = _importlib.SourceFileLoader._cache_bytecode

    def report_and_cache(loader: object, source: str, *rest: object) -> object:
        write("uncached", source=os.fsdecode(source))
        return cache(loader, source, *rest)

    _importlib.SourceFileLoader._cache_bytecode = report_and_cache


def compile_inside(stack: "Sequence[str]", sources: "Iterable[str]") -> None:
    """Cache the bytecode of the sources that lie in one of the stack's folders."""
    inside = tuple(os.path.realpath(each) + os.sep for each in stack)
    for source in (each for each in sources if each.endswith(".py")):
        if os.path.realpath(source).startswith(inside) and os.access(source, os.W_OK):
            try:
                _importlib.SourceFileLoader("module", source).get_code("module")
            except (OSError, SyntaxError, ValueError):
                continue
