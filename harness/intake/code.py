"""Extracts the Python code from a report. The code is parsed, and never run."""

import ast
import builtins
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from harness.core import syntax
from harness.core.model.axes import FRAMEWORKS
from harness.core.text import one_line

_LARGEST = 64 << 10
_MOST_BLOCKS = 200
_FENCE = re.compile(r"[ \t>]{0,12}(?:```|~~~)([\w+-]{0,20})[ \t]*$")
# Not `shell`, in which TensorFlow's template shows Python too.
_OTHER_LANGUAGES = ("yaml", "json", "cpp", "c", "c++", "cuda", "dockerfile")
_PROMPT = re.compile(r"[ \t]{0,8}(?:>>>|\.\.\.:?|In \[\d{1,4}\]:)(?: |$)")
_IMPORT = re.compile(r"[ \t]{0,8}(?:import [a-z]\w|from [a-z][\w.]{0,60} import )")
_TRACEBACK_LINE = re.compile(r'\s{0,40}(?:File "|Traceback \(|-+> ?\d)')
_MAGIC = re.compile(r"^([ \t]*)([!%][a-zA-Z%].*)", re.MULTILINE)
_USUAL_IMPORTS = {
    "torch": "import torch",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
    "tf": "import tensorflow as tf",
    "jax": "import jax",
    "jnp": "import jax.numpy as jnp",
    "np": "import numpy as np",
}
# Only these packages are installed because a report imports them. Any other name may be a file of
# the reporter's, or a stranger's package.
_WELL_KNOWN = {
    **{name: name for name in ("numpy", "scipy", "pandas", "matplotlib", "tqdm", "einops")},
    **{name: name for name in ("torchvision", "torchaudio", "transformers", "flax", "optax")},
    "sklearn": "scikit-learn",
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
}
_COME_WITH_A_FRAMEWORK = (*FRAMEWORKS, "jaxlib", "nnabla_ext", "keras", "triton")


@dataclass(frozen=True)
class Code:
    source: str
    requires: tuple[str, ...]
    guessed: list[str]  # what had to be assumed for the code to run
    has_framework: bool


def code_in(pasted: str, framework: str | None) -> Code | None:
    """Return the report's code, or None.

    This is the first block that imports the framework, joined with the later blocks that continue
    it and the earlier blocks that define its names.
    """
    blocks = [each for each in map(_as_code, islice(_blocks(pasted), _MOST_BLOCKS)) if each]
    starts = [n for n, block in enumerate(blocks) if framework in _imports(_parsed(block))]
    if not blocks:
        return None
    first = starts[0] if starts else 0
    last = next((n for n in starts if n > first and _calls(blocks[first])), len(blocks))
    source = blocks[first]
    for block in blocks[first + 1 : last]:
        joined = f"{source}\n\n{block}"
        if len(joined) <= _LARGEST and _parsed(joined).body:
            source = joined
    for block in reversed(blocks[:first]):
        joined = f"{block}\n\n{source}"
        if _undefined(_parsed(source)) - _undefined(_parsed(joined)) and len(joined) <= _LARGEST:
            source = joined
    return _completed(source, framework) if _calls(source) or starts else None


def _completed(source: str, framework: str | None) -> Code | None:
    """Return a report's code with the usual imports added, and with the packages that it needs.

    Return None if the code imports nothing even then.
    """
    undefined = _undefined(_parsed(source))
    added = [
        line
        for name, line in _USUAL_IMPORTS.items()
        if name in undefined and (name == "np" or (framework or "") in line)
    ]
    whole = "\n".join([*added, *([""] if added else []), source])
    imports = _imports(_parsed(whole))
    if not imports:
        return None  # With no imports, it is only a fragment of a project.
    known = {*_WELL_KNOWN, *_COME_WITH_A_FRAMEWORK, *sys.stdlib_module_names}
    guessed = [f"the imports that the code lacked: {'; '.join(added)}"] if added else []
    if undefined := _undefined(_parsed(whole)):
        guessed.append(f"that the code is whole, though it never defines {_some(undefined)}")
    if others := imports - known:
        guessed.append(f"that {_some(others)} can be imported: add to `requires` or `files`")
    requires = tuple(sorted(_WELL_KNOWN[name] for name in imports if name in _WELL_KNOWN))
    return Code(whole, requires, guessed, has_framework=bool(imports & set(FRAMEWORKS)))


def _some(names: set[str]) -> str:
    return one_line(", ".join(sorted(names)[:5]), 100) + (" and more" if len(names) > 5 else "")


def _blocks(pasted: str) -> Iterator[list[str]]:
    """Yield the lines of each block that is fenced, typed at a prompt, or begun by an import."""
    block: list[str] = []
    fence: str | None = None
    previous = ""
    for line in re.sub(r"\n{4,}", "\n\n\n", pasted).split("\n"):
        if found := _FENCE.match(line):
            if block and fence not in _OTHER_LANGUAGES:
                yield block
            block, fence = [], found[1].lower() if fence is None else None
        elif fence is not None or block:
            block.append(line)
            if fence is None and _TRACEBACK_LINE.match(line):
                yield block
                block = []
        elif _PROMPT.match(line) or (_IMPORT.match(line) and not _TRACEBACK_LINE.match(previous)):
            block = [line]
        previous = line
    if block:
        yield block


def _as_code(lines: list[str]) -> str | None:
    """Return the longest start of a block that is Python, since output or prose often follows."""
    lines = lines[:2000]
    if any(line.lstrip().startswith((">>>", "In [")) for line in lines):
        lines = [line[found.end() :] for line in lines if (found := _PROMPT.match(line))]
    text = "\n".join(lines)[:_LARGEST]
    indent = len(first := next(filter(str.strip, lines), "")) - len(first.lstrip())
    if indent:
        text = textwrap.dedent(re.split(r"\n(?=\S)", text)[0])
    # A shell or magic line becomes a comment, for the reader to judge.
    lines = _MAGIC.sub(r"\1pass  # \2", text).split("\n")
    for _ in range(20):
        source = "\n".join(lines).strip("\n").rstrip()
        tree = syntax.parse(source)
        if isinstance(tree, SyntaxError):
            lines = source.split("\n")
            del lines[max(min(tree.lineno or 1, len(lines)) - 1, 0) :]
            continue
        statements = tree.body
        # Drop final lines such as `Output: 3` and `torch==2.1`, which parse as Python too.
        while statements and _has_no_effect(statements[-1]):
            statements.pop()
        end = statements[-1].end_lineno if statements else 0
        return "\n".join(source.split("\n")[:end]) or None
    return None


def _has_no_effect(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.AnnAssign):
        return statement.value is None
    if not isinstance(statement, ast.Expr):
        return False
    acts = any(isinstance(n, ast.Call | ast.BinOp | ast.Attribute) for n in ast.walk(statement))
    return isinstance(statement.value, ast.Compare) or not acts


def _parsed(source: str) -> ast.Module:
    """Return the code's syntax tree, which is empty if the code is not valid Python."""
    tree = syntax.parse(source)
    return tree if isinstance(tree, ast.Module) else ast.Module([], [])


def _calls(source: str) -> bool:
    return any(isinstance(node, ast.Call) for node in ast.walk(_parsed(source)))


def _imports(tree: ast.Module) -> set[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names.append("." * node.level + (node.module or ""))
    return {name.partition(".")[0] or name for name in names}


def _undefined(tree: ast.Module) -> set[str]:
    """Return the names that are used but never bound, in any scope."""
    used: set[str] = set()
    bound = {*dir(builtins), "__file__"}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(name := getattr(node, "name", None), str):
            bound.add(name)
    return set() if "*" in bound else used - bound
