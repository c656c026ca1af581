"""A Jupyter notebook as a plain script, since stacks have no IPython."""

import ast
import contextlib
import inspect
import io
import json
import re
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path

from harness.scenario.document import Document
from harness.text import one_line

_PRELUDE = """\
display = print


def _shell(line, capture=False):
    import os, re, subprocess, sys

    caller = sys._getframe(1)
    names = dict(caller.f_globals, **caller.f_locals)

    def value(match):
        name = match.group(1) or match.group(2)
        return str(names[name]) if name in names else match.group(0)

    line = re.sub(r"\\{(\\w+)\\}|\\$(\\w+)", value, line)
    if capture is None:
        return os.path.expanduser(line)
    if capture:
        return subprocess.getoutput(line).splitlines()
    subprocess.call(line, shell=True)

"""
_MAGIC = re.compile(r"(\s*)(?:([\w., ]+?)\s*=\s*)?([!%])(?!=)(.*)")
_HELP = re.compile(r"\s*(\?{1,2}[\w.]+|[\w.]+\?{1,2})\s*$")
_INSTALLS = re.compile(
    r"\s*(sudo )?(\S+ -m |uv )?(pip3?|conda|mamba|apt|apt-get)\b.*\b(install|uninstall|update)\b"
)
# These change only what a notebook shows.
_IDLE = (
    *("matplotlib", "load_ext", "reload_ext", "autoreload", "aimport", "config", "tensorboard"),
    *("tensorflow_version", "pwd", "who", "whos", "precision", "xmode", "pdb", "watermark"),
)
_TIMED = ("time", "timeit", "prun", "capture")
_SHELL = ("pip", "conda", "mamba", "uv", "ls", "mkdir", "cp", "mv", "rm", "cat")


def as_script(document: Document, path: Path) -> str:
    skipped: list[str] = []
    parts = []
    try:
        cells = _code_cells(path)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        document.complain(("script",), f"{path.name} can't be read as a notebook: {error}")
        return ""
    for number, source in enumerate(cells, 1):
        try:
            parts.append(f"# cell {number}\n{_checked(_cell(source, skipped))}\n")
        except ValueError as error:
            document.complain(("script",), f"{path.name}, code cell {number}: {error}")
    if skipped:
        document.notices.append(
            f"{path.name}: the matrix chooses the stack, so `{one_line(skipped[0], 80)}`"
            + (f" and {len(skipped) - 1} more such lines are" if skipped[1:] else " is")
            + " skipped. Put what it needs in `requires` or `setup`."
        )
    body = "\n".join(parts)
    future = re.compile(r"^from __future__ import [\w, ]+$", re.MULTILINE)
    prelude = _PRELUDE if re.search(r"\b(display|_shell)\(", body) else ""
    return "\n".join([*future.findall(body), prelude + future.sub("", body)])


def _code_cells(path: Path) -> list[str]:
    notebook = json.loads(path.read_bytes())
    language = (notebook.get("metadata", {}).get("kernelspec") or {}).get("language", "python")
    if language.lower() != "python":
        raise ValueError(f"it is in {language}, not Python")
    if "cells" not in notebook:
        raise ValueError("it has no `cells`; save it again with a current Jupyter")
    cells = ["".join(c["source"]) for c in notebook["cells"] if c["cell_type"] == "code"]
    if not "".join(cells).strip():
        raise ValueError("it has no code")
    return [cell.replace("\r\n", "\n") for cell in cells]


def _cell(source: str, skipped: list[str]) -> str:
    first, _, body = source.lstrip("\n").partition("\n")
    if not first.startswith("%%"):
        return "\n".join(_lines(source, skipped))
    name, _, arguments = first[2:].strip().partition(" ")
    if name in _TIMED:
        return _cell(body, skipped)
    if name in ("bash", "sh", "shell"):
        skipped += filter(_INSTALLS.match, body.splitlines())
        kept = "\n".join(":" if _INSTALLS.match(line) else line for line in body.splitlines())
        return f"__import__('subprocess').check_call(['bash', '-c', {kept!r}])"
    if name in ("writefile", "file"):
        mode = "a" if re.match(r"(-a|--append) ", arguments) else "w"
        target, text = re.sub(r"^(-a|--append) ", "", arguments).strip(" '\""), body + "\n"
        return f"with open({target!r}, {mode!r}, encoding='utf-8') as _file: _file.write({text!r})"
    if name in ("html", "markdown", "latex", "svg", "javascript", "js"):
        return ""
    raise ValueError(f"`%%{name}` needs IPython; write it as plain Python")


def _lines(source: str, skipped: list[str]) -> Iterator[str]:
    done: list[str] = []
    lines = iter(source.split("\n"))
    for line in lines:
        if (_MAGIC.match(line) or _HELP.match(line)) and _ends_a_statement(done):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, "")
            magic = _MAGIC.match(line)
            line = magic[1] + _statement(magic[2], magic[3], magic[4], skipped) if magic else ""
        done.append(line)
        yield line


def _ends_a_statement(lines: list[str]) -> bool:
    """Inside brackets or a string, a line may rightly start with %."""
    try:
        list(tokenize.generate_tokens(io.StringIO("\n".join([*lines, ""])).readline))
    except (tokenize.TokenError, SyntaxError):
        return False
    return True


def _statement(target: str | None, sign: str, rest: str, skipped: list[str]) -> str:
    name, _, arguments = rest.strip().partition(" ")
    assign, arguments = f"{target} = " if target else "", arguments.strip()
    if sign == "!" or name in _SHELL:
        if _INSTALLS.match(rest):
            skipped.append(sign + rest)
            return f"{assign}[]"
        return f"{assign}_shell({rest.lstrip('!')!r}, {bool(target)})"
    if name in _IDLE:
        return "pass"
    if name in _TIMED:
        return assign + (re.sub(r"^(-[nrp] ?\d+ +|-[qotc] +)*", "", arguments) or "pass")
    if name == "cd":
        folder = arguments.strip("'\"")
        return f"__import__('os').chdir(_shell({folder!r}, None))"
    if name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)[= ]+(.*)", arguments)):
        return f"__import__('os').environ[{setting[1]!r}] = _shell({setting[2]!r}, None)"
    if name == "run" and re.fullmatch(r"\S+\.py", arguments):
        return f"globals().update(__import__('runpy').run_path({arguments!r}, None, '__main__'))"
    raise ValueError(f"`%{one_line(rest, 60)}` needs IPython; write it as plain Python")


def _checked(code: str) -> str:
    """What runs only in a notebook would fail in every cell, and look like a reproduction."""
    with warnings.catch_warnings(), contextlib.suppress(SyntaxError, RecursionError):
        warnings.simplefilter("ignore")
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled = compile(code, "cell", "exec", flags, dont_inherit=True)
        if compiled.co_flags & inspect.CO_COROUTINE:
            raise ValueError("`await` outside a function needs IPython; use asyncio.run")
    if re.search(r"^((from|import) google\.colab\b|get_ipython\()", code, re.MULTILINE):
        raise ValueError("no stack has Colab or IPython; remove that, and give data by `mounts`")
    return code
