"""Reads a project's requirements: pip's files, and the dependencies in pyproject.toml."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from harness.core.files import decode, local_path
from harness.core.model.axes import FRAMEWORKS
from harness.core.model.scenario import Install
from harness.core.model.stack import Indexes, Links, Requirements
from harness.core.secrets import scrub, without_login
from harness.core.text import one_line
from harness.scenario.axes import is_address, wheel_name
from harness.scenario.document import MAX_BYTES, Document, Location
from harness.scenario.paths import find

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_BYTES = 8 * MAX_BYTES  # Files with hashes are long.
_SHORT = {
    "r": "requirement",
    "c": "constraint",
    "e": "editable",
    "f": "find-links",
    "i": "index-url",
}
_INDEXES = ("index-url", "extra-index-url")
_FLAGS = ("no-index", "pre", "prefer-binary")
_WITH_VALUES = (*_SHORT.values(), *_INDEXES, "hash", "trusted-host", "only-binary", "no-binary")
# These options control how pip installs, which the harness decides, so they are ignored.
_IGNORED_FLAGS = ("require-hashes", "no-deps", "no-cache-dir", "upgrade")
_IGNORED_OPTIONS = (
    *("use-feature", "index-strategy", "config-settings"),
    *("global-option", "install-option"),
)
_PYTORCH_INDEX = re.compile(
    r"/whl(/nightly|/test|/lts/[\d.]+)?(/(cu\d+|cpu))?/?(torch_\w+\.html)?$"
)
# `pip freeze` lists these on some machines, though no Linux stack can have them.
_OF_ANOTHER_MACHINE = ("pkg-resources", "pywin32", "pypiwin32", "pywinpty", "wincertstore")
_ALL = ":all:"
_ARCHIVE = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2")


def read_requirements(
    document: Document, written: Sequence[str], project: Path | None
) -> tuple[Requirements, tuple[Install, ...]]:
    """Read the requirements files that a scenario names.

    Return the requirements, and the installs that no index serves, such as `-e .` or a Git URL.
    """
    reader = _Reader(document, project)
    for number, each in enumerate(written):
        location = ("requirements", number)
        if re.search(r"[<>=]=", each):
            document.complain(location, f"`requirements` names files; put `{each}` in `requires`")
        elif path := find(document, location, each, *([project] if project else [])):
            reader.read(location, path, False)
    return reader.requirements(), tuple(dict.fromkeys(reader.installs))


class _Reader:
    """Collects what requirements files say, following those that they include."""

    def __init__(self, document: Document, project: Path | None) -> None:
        self.document, self.project = document, project
        self.lines: set[str] = set()
        self.constraints: set[str] = set()
        self.hashes: set[tuple[str, str, str]] = set()
        self.indexes: list[str] = []
        self.trusted: list[str] = []
        self.installs: list[Install] = []
        self.wheels: list[str] = []
        self.links: list[str] = []
        self.index_folders: list[str] = []
        self.named_wheels: list[str] = []
        self.flags: set[str] = set()
        self.only_binary: set[str] = set()
        self.no_binary: set[str] = set()
        self.python = ""
        self._seen: set[tuple[Path, bool]] = set()

    def requirements(self) -> Requirements:
        options = {f"--{name}" for name in self.flags - {"no-index"}}
        options |= {f"--only-binary={name}" for name in self.only_binary}
        if _ALL in self.only_binary:  # Otherwise source archives are allowed anyway.
            options |= {f"--no-binary={name}" for name in self.no_binary}
        links = (_unique(self.links), _unique(self.index_folders), _unique(self.named_wheels))
        return Requirements(
            lines=tuple(sorted(self.lines)),
            constraints=tuple(sorted(self.constraints)),
            hashes=tuple(sorted(self.hashes)),
            indexes=Indexes(_unique(self.indexes), _unique(self.trusted)),
            python=self.python,
            wheels=tuple(self.wheels),
            links=Links(*links, is_exclusive="no-index" in self.flags),
            options=tuple(sorted(options)),
        )

    def read(self, location: Location, path: Path, constrains: bool) -> None:
        """Read one file. With `constrains`, its lines limit versions and install nothing."""
        if (path.resolve(), constrains) in self._seen:
            return
        self._seen.add((path.resolve(), constrains))
        try:
            text = _text_of(path)
            if path.suffix == ".toml":
                listed, self.python = _dependencies(path, text)
                lines = [(path.name, line) for line in listed]
            else:
                lines = list(_lines_of(path, text))
        except ValueError as error:
            self.document.complain(location, str(error))
            return
        for place, line in lines:
            try:
                self._line(location, path, _expanded(line), constrains)
            except ValueError as error:
                self.document.complain(location, f"{place}: {scrub(str(error))}")

    def _line(self, location: Location, path: Path, line: str, constrains: bool) -> None:
        text, *rest = re.split(r"(?:^|\s)(?=--?[A-Za-z])", line, maxsplit=1)
        options = list(_options(rest[0])) if rest else []
        if text := text.strip():
            self._requirement(text, [v for name, v in options if name == "hash"], constrains)
        for name, value in options:
            if name in ("requirement", "constraint"):
                if is_address(value):
                    raise ValueError("only files can be included; download it into the project")
                included = Path(os.path.abspath(path.parent / value))
                self.read(location, included, constrains or name == "constraint")
            elif name == "editable":
                self._install(value, editable=True)
            elif name in (*_INDEXES, "find-links"):
                self._index(path, name, value)
            elif name == "trusted-host":
                self.trusted.append(value)
            elif name in _FLAGS:
                self.flags.add(name)
            elif name == "only-binary":
                _choose_format(value, self.only_binary, self.no_binary)
            elif name == "no-binary":
                _choose_format(value, self.no_binary, self.only_binary)
                self.document.notices.append(
                    f"{path.name}: `--no-binary` allows a source archive, but a release's wheel "
                    "is still used if it fits."
                )

    def _index(self, path: Path, option: str, address: str) -> None:
        from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import

        parts = urlsplit(address)
        is_pytorchs = "pytorch" in address and _PYTORCH_INDEX.search(parts.path)
        if is_address(address) and (is_pytorchs or "/jax-releases/" in parts.path):
            shown = one_line(scrub(address), 120)
            self.document.notices.append(
                f"{path.name}: `--{option} {shown}` is left out: the `cuda` and `channel` axes "
                "choose a framework's build."
            )
        elif option == "find-links":
            _refuse_a_password(address)
            self.links.append(address if is_address(address) else self._beside(path, address))
        elif not is_address(address):
            self.index_folders.append(self._beside(path, address))
        elif parts.hostname != urlsplit(PYPI_SIMPLE_ENDPOINT).hostname:
            self.indexes.append(address)

    def _beside(self, file: Path, written: str) -> str:
        """Return the absolute path of `written`, looking first beside `file`, as pip does."""
        for path in (Path(os.path.abspath(file.parent / written)), self._located(written)):
            if path.exists():
                return str(path)
        raise ValueError(f"`{written}` does not exist; paths are relative to {file.name}")

    def _requirement(self, text: str, hashes: list[str], constrains: bool) -> None:
        bare = re.split(r"[;\[]", text)[0].strip()
        if re.match(r"[./~]|file:|[\w+]+://|[\w.-]+/", bare) or (
            bare.endswith(_ARCHIVE) and "@" not in bare
        ):
            return self._install(text)
        try:
            requirement = Requirement(text.replace("===", "=="))
            if requirement.marker:
                requirement.marker.evaluate({"extra": ""})
        except (ValueError, KeyError):
            is_conda = re.fullmatch(r"[\w.-]+=[\w.]+(=\w+)?", text)
            fix = "pip pins with ==" if is_conda else "write it like scipy>=1.5"
            raise ValueError(f"`{text}` is not a requirement; {fix}") from None
        name = canonicalize_name(requirement.name)
        if url := requirement.url:
            marker = f" ; {requirement.marker}" if requirement.marker else ""
            if not url.startswith("file:") or os.path.exists(local_path(url)):
                return self._install(url + marker, requirement)
            # `pip freeze` in a conda environment gives a path on the machine that built the
            # package, so use the package's name or pin instead.
            requirement = Requirement((_pin_of_wheel(url) or name) + marker)
        digests = [each[7:].lower() for each in hashes if each.startswith("sha256:")]
        if hashes and not digests:
            notice = f"The hashes of {name} are not checked: none is a SHA-256."
            self.document.notices.append(notice)
        if name not in _OF_ANOTHER_MACHINE:
            (self.constraints if constrains else self.lines).add(str(requirement))
        for release in (each.version for each in requirement.specifier if each.operator == "=="):
            self.hashes |= {(name, release, digest) for digest in digests}
        return None

    def _install(self, text: str, named: Requirement | None = None, editable: bool = False) -> None:
        """Record a requirement that is a path or a URL. A framework's wheel joins the stack."""
        is_remote = "://" in text and not text.startswith("file:")
        source, *markers = re.split(r"\s+;|;\s+" if "://" in text else ";", text, maxsplit=1)
        source, marker = source.strip(), str(Marker(markers[0])) if markers else None
        pin, egg = _pin_of_wheel(source), re.search(r"#egg=([\w.-]+)", source)
        written = named.name if named else pin.partition("==")[0] if pin else egg and egg[1]
        name = canonicalize_name(written) if written else None
        if pin and name in FRAMEWORKS:
            address = source if is_remote else self._located(source).as_uri()
            _refuse_a_password(address)
            ending = f" ; {marker}" if marker else ""
            self.lines.add(pin + ending)
            self.wheels.append(f"{name} @ {address}{ending}")
            return
        if pin and without_login(source) == source:
            # Offer the wheel to the resolver. If the stack held the index's file of that release,
            # pip would leave that file in place.
            file = re.sub(r"\[.*\]$", "", source)
            self.named_wheels.append(file if is_remote else self._located(file).as_uri())
        extras = f"[{','.join(sorted(named.extras))}]" if named and named.extras else ""
        if not is_remote:
            source = self._in_the_project(source) + extras
        elif named:
            source = f"{named.name}{extras} @ {source}"
        self.installs.append(Install(source, name, marker, editable))

    def _located(self, written: str) -> Path:
        path = local_path(written) if written.startswith("file:") else os.path.expanduser(written)
        return Path(os.path.abspath((self.project or self.document.path.parent) / path))

    def _in_the_project(self, text: str) -> str:
        """Return a local requirement's path relative to the project, keeping any extras.

        pip writes into the folder that it builds, so it must be given the attempt's copy.
        """
        written, rest = re.split(r"(?=\[|$)", text, maxsplit=1)
        if self.project is None:
            raise ValueError(f"`{text}` is a path in a project; add `project`")
        path = self._located(written)
        if not path.is_relative_to(self.project):
            raise ValueError(f"`{written}` is outside the project; make `project` hold it too")
        if not path.exists():
            raise ValueError(f"`{written}` is not in the project; paths are relative to that")
        relative = path.relative_to(self.project).as_posix()
        return ("." if relative == "." else f"./{relative}") + rest


def _unique(values: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))


def _choose_format(value: str, chosen: set[str], opposite: set[str]) -> None:
    """Apply one value of `--only-binary` or `--no-binary` to the package names under each option.

    `chosen` is the set of names under this option, and `opposite` is the set under the other. As in
    pip, a later option overrides an earlier one.
    """
    for name in map(canonicalize_name, re.findall(r"[\w:.-]+", value)):
        if name in (_ALL, ":none:"):
            chosen.clear()
        if name == _ALL:
            opposite.clear()
        if name != ":none:":
            opposite.discard(name)
            chosen.add(name)


def _refuse_a_password(address: str) -> None:
    if without_login(address) != address:
        raise ValueError("a lock would keep the password in this address; use ~/.netrc")


def _pin_of_wheel(address: str) -> str | None:
    try:
        name, version, _, _ = parse_wheel_filename(wheel_name(address))
    except InvalidWheelFilename:
        return None
    return f"{name}=={version}"


def _text_of(path: Path) -> str:
    if path.suffix in (".yml", ".yaml", ".py", ".cfg") or path.name.startswith("Pipfile"):
        raise ValueError(f"{path.name} is not in pip's format; name one that is, or pyproject.toml")
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}; check its name") from None
    if len(data) > _MAX_BYTES:
        raise ValueError(f"{path} is over 8 MiB; name a requirements file")
    return decode(data)


def _lines_of(path: Path, text: str) -> Iterator[tuple[str, str]]:
    """Yield ("file:line", text) for each line, with continuations joined and comments removed."""
    held, first = "", 0
    for number, line in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        held, first = held + line.removesuffix("\\"), first or number
        if not line.endswith("\\"):
            if held.strip():
                yield f"{path.name}:{first}", held.strip()
            held, first = "", 0


def _dependencies(path: Path, text: str) -> tuple[list[str], str]:
    """Return the `dependencies` and the `requires-python` range of a pyproject.toml."""
    try:
        project = tomllib.loads(text)["project"]
        found, python = project["dependencies"], SpecifierSet(project.get("requires-python", ""))
    except ValueError as error:
        raise ValueError(f"{path.name} can't be read: {error}") from None
    except (KeyError, TypeError, AttributeError):
        found = None
    if not isinstance(found, list) or not all(isinstance(each, str) for each in found):
        raise ValueError(f"{path.name} lists no `dependencies` in [project]; name another file")
    return found, str(python)


def _expanded(line: str) -> str:
    """Fill in each `${NAME}` from the environment, as pip does."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"the variable {match[1]} is not set; set it")
        return os.environ[match[1]]

    return re.sub(r"\$\{([A-Z0-9_]+)\}", value, line)


def _options(text: str) -> Iterator[tuple[str, str]]:
    """Yield the long name and the value of each of pip's options in the text."""
    words = iter(shlex.split(text.replace("\\", "/")))
    for word in words:
        name, _, value = word[2:].partition("=")
        if not word.startswith("--"):
            name, value = _SHORT.get(word[1:2], "") if word.startswith("-") else "", word[2:]
        if name in (*_FLAGS, *_IGNORED_FLAGS) or word == "-U":
            yield name, ""
        elif name not in (*_WITH_VALUES, *_IGNORED_OPTIONS):
            raise ValueError(f"`{word}` is no option of a requirements file; remove it")
        elif value := value or next(words, ""):
            yield name, value
        else:
            raise ValueError(f"`{word}` needs a value")
