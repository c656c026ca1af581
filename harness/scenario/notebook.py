"""Converts a Jupyter notebook to a plain script, since stacks have no IPython."""

import ast
import contextlib
import inspect
import io
import re
import textwrap
import tokenize
import warnings
from pathlib import Path

from harness.core import syntax
from harness.core.files import read_json
from harness.core.model.scenario import SkippedInstall
from harness.core.text import one_line
from harness.scenario.document import Document

_PRELUDE = """\
display = print


def _filled(line):
    import re, sys

    caller = sys._getframe(1)

    def value(match):
        try:
            return str(eval(match.group(1) or match.group(2), caller.f_globals, caller.f_locals))
        except Exception:
            return match.group(0)

    return re.sub(r"(?<!\\$)\\{([^{}]+)\\}|\\$(\\w+)", value, line)


def _shell(script, capture=False):
    import os, subprocess, sys

    command = ["bash", "-o", "pipefail", "-c", script]
    done = subprocess.run(command, stdout=subprocess.PIPE if capture else None)
    if 128 < done.returncode < 160:
        os.kill(os.getpid(), done.returncode - 128)
    if done.returncode:
        sys.exit(done.returncode)
    return (done.stdout or b"").decode(errors="replace").splitlines()

"""
_MAGIC = re.compile(r"(\s*)(?:([\w., ]+?)\s*=\s*)?([!%])(?!=)(.*)")
_AUTOMAGIC = re.compile(r"(\s*)()()((?:pip3?|conda|cd|ls|mkdir)\s+[\w./~'\"-].*|ls)$")
_RUNS_CODE = re.compile(
    r"(^|[\s;&|(])(\S*/)?(python[\d.]*|torchrun|pytest|accelerate|deepspeed|mpirun|\S+\.sh)(\s|$)"
)
_GOES_ON = re.compile(r"([&|;{(]|\bdo|\bthen)\s*$|#|<<")
_HELP = re.compile(r"\s*(\?{1,2}[\w.]+|[\w.]+\?{1,2})\s*$")
_INSTALLS = re.compile(
    r"\s*(sudo )?(\S+ -m |uv )?(pip3?|conda|mamba|apt|apt-get)\b.*\b(install|uninstall|update)\b"
)
# An installer's option, with its value where it takes one.
_OPTION = re.compile(
    r"\s(-[recfin]|--(requirement|editable|constraint|channel|find-links|(extra-)?index-url|file))"
    r"\s+\S+|\s-\S+"
)
_PACKAGE = re.compile(r"(\w[\w.+-]*)(?<!\.whl)([\[<>=!~].*)?")
# These magics change only what a notebook displays, so they are dropped.
_IGNORED_MAGICS = (
    *("matplotlib", "load_ext", "reload_ext", "autoreload", "aimport", "config", "tensorboard"),
    *("tensorflow_version", "pwd", "who", "whos", "precision", "xmode", "pdb", "watermark"),
)
_TIMED = ("time", "timeit", "prun", "capture")
_SHELL = ("pip", "pip3", "conda", "mamba", "uv", "ls", "mkdir", "cp", "mv", "rm", "cat")


def as_script(document: Document, path: Path) -> tuple[str, tuple[SkippedInstall, ...]]:
    """Return the notebook's code, and the install lines that were taken out of it."""
    skipped: list[str] = []
    parts = []
    try:
        cells = _code_cells(path)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        document.complain(("script",), f"{path.name} can't be read as a notebook: {error}")
        return "", ()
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
    prelude = _PRELUDE if re.search(r"\b(display|_shell|_filled)\(", body) else ""
    script = "\n".join([*future.findall(body), prelude + future.sub("", body)])
    return script, tuple(map(_install_of, skipped))


def _install_of(line: str) -> SkippedInstall:
    tool, _, rest = re.split(r"[|#]|\s[\d&]?>", line)[0].partition(" install")
    words = [word.strip("'\"") for word in _OPTION.sub(" ", rest).split()]
    named = [found[1] for word in words if (found := _PACKAGE.fullmatch(word))]
    from_a_file = re.search(r"\s(-r|--requirement|--file|-e|--editable)\b", rest)
    return SkippedInstall(
        line,
        tuple(named),
        has_unnamed=bool(from_a_file) or len(named) < len(words),
        is_of_the_system=bool(re.search(r"\bapt\b", tool)),
    )


def needs(script: Path | bytes | None) -> tuple[str, ...]:
    """Return the extra requirements of a converted notebook: `ipython`, if it imports that.

    Every notebook can import IPython, but a stack has it only on request.
    """
    found = isinstance(script, bytes) and re.search(rb"^\s*(from|import) IPython\b", script, re.M)
    return ("ipython",) if found else ()


def _code_cells(path: Path) -> list[str]:
    notebook = read_json(path)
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
    """Convert one code cell to Python, and add its install lines to `skipped`."""
    source = textwrap.dedent(source)
    first, _, body = source.lstrip("\n").partition("\n")
    if not first.startswith("%%"):
        return "\n".join(_lines(source, skipped))
    name, _, arguments = first[2:].strip().partition(" ")
    if name in _TIMED:
        return _cell(body, skipped)
    if name in ("bash", "sh", "shell"):
        return f"_shell({_for_bash(body, skipped)!r})"
    if name in ("writefile", "file"):
        mode = "a" if re.match(r"(-a|--append) ", arguments) else "w"
        target, text = re.sub(r"^(-a|--append) ", "", arguments).strip(" '\""), body + "\n"
        return f"with open({target!r}, {mode!r}, encoding='utf-8') as _file: _file.write({text!r})"
    if name in ("html", "markdown", "latex", "svg", "javascript", "js"):
        return ""
    raise ValueError(f"`%%{name}` needs IPython; write it as plain Python")


def _for_bash(script: str, skipped: list[str]) -> str:
    """Return a notebook's shell script with its install commands moved to `skipped`.

    As in a notebook, the script goes on after a failed line, unless that line runs the user's code
    (`python`, `pytest` and the like).
    """
    lines = []
    for line in script.replace("\\\n", " ").split("\n"):
        steps = re.split(r"(&&|;)", line)
        skipped += (step.strip() for step in steps if _INSTALLS.match(step))
        line = "".join(" : " if _INSTALLS.match(step) else step for step in steps)
        must_pass = _RUNS_CODE.search(line) and not _GOES_ON.search(line)
        lines.append(f"{line} || exit" if must_pass else line)
    return "\n".join([*lines, "true"])


def _lines(source: str, skipped: list[str]) -> list[str]:
    """Return a notebook cell's lines, with each magic and shell escape turned into Python."""
    done: list[str] = []
    lines = iter(source.split("\n"))
    for line in lines:
        if (_magic_in(line) or _HELP.match(line)) and _ends_a_statement(done):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, "")
            magic = _magic_in(line)
            line = magic[1] + _statement(magic[2], magic[3], magic[4], skipped) if magic else ""
        done.append(line)
    return done


def _magic_in(line: str) -> re.Match[str] | None:
    """Match a line that is an IPython magic or shell escape, or return None.

    IPython also accepts commands such as `pip install` and `cd` with no `%` or `!` before them.
    """
    if (bare := _AUTOMAGIC.match(line)) and isinstance(syntax.parse(line.strip()), SyntaxError):
        return bare
    return _MAGIC.match(line)


def _ends_a_statement(lines: list[str]) -> bool:
    """Return whether the lines end outside all brackets and strings.

    Inside those, a next line that starts with % is ordinary Python and not a magic.
    """
    try:
        list(tokenize.generate_tokens(io.StringIO("\n".join([*lines, ""])).readline))
    except (tokenize.TokenError, SyntaxError):
        return False
    return True


def _statement(target: str | None, sign: str, rest: str, skipped: list[str]) -> str:
    """Convert one magic or shell escape, such as `files = !ls`, to a Python statement."""
    name, _, arguments = rest.strip().partition(" ")
    assign, arguments = f"{target} = " if target else "", arguments.strip()
    if sign == "!" or name in _SHELL:
        script = _for_bash(re.sub(r"\s#.*", "", rest.lstrip("!")), skipped)
        return f"{assign}_shell(_filled({script!r}), {bool(target)})"
    if name in _IGNORED_MAGICS or (
        name == "env" and not re.search(r"[= ]", arguments) and not target
    ):
        return "pass"
    if name in _TIMED:
        timed = re.sub(r"^(-[nrp] ?\d+ +|-[qotc] +)*", "", arguments) or "pass"
        return assign + "".join(_lines(timed, skipped))
    if name == "cd":
        folder = arguments.strip("'\"") or "~"
        return f"import os as _os; _os.chdir(_os.path.expanduser(_filled({folder!r})))"
    if name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)[= ]+(.*)", arguments)):
        return f"__import__('os').environ[{setting[1]!r}] = _filled({setting[2]!r})"
    if name == "run" and re.match(r"\S+\.py(\s|$)", arguments):
        return (
            f"import runpy as _runpy, shlex as _shlex, sys as _sys; "
            f"_sys.argv[:] = _shlex.split(_filled({arguments!r})); "
            "globals().update(_runpy.run_path(_sys.argv[0], None, '__main__'))"
        )
    raise ValueError(f"`%{one_line(rest, 60)}` needs IPython; write it as plain Python")


def _checked(code: str) -> str:
    """Return the code, or raise ValueError if it can run only in a notebook.

    Such code would fail in every cell of the matrix, and look like a reproduction.
    """
    with warnings.catch_warnings(), contextlib.suppress(SyntaxError, RecursionError):
        warnings.simplefilter("ignore")
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled = compile(code, "cell", "exec", flags, dont_inherit=True)
        if compiled.co_flags & inspect.CO_COROUTINE:
            raise ValueError("`await` outside a function needs IPython; use asyncio.run")
    if re.search(r"^((from|import) google\.colab\b|get_ipython\()", code, re.MULTILINE):
        raise ValueError("no stack has Colab or IPython; remove that, and give data by `mounts`")
    return code
