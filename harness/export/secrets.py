"""What looks like a credential, by its name, its form or its place. No I/O."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from urllib.parse import unquote

_PASSWORD = r"pass(?:word|wd|phrase)|secret(?:[_-]?key)?"
_KEY = r"token|credentials?|auth(?:orization)?|(?:api|access|private|account|license)[_-]?key"
_VARIABLE = re.compile(
    rf"(?:{_PASSWORD}|{_KEY}|_(?:key|pass|pwd|pat|dsn))(?:_(?:id|value|\d+))?$", re.IGNORECASE
)
_HARMLESS_VALUE = re.compile(r"\d{0,3}|true|false|yes|no|on|off|none|<.*>|\[.*\]", re.IGNORECASE)
_GIVEN = r"""["']?[ \t]*[:=][ \t]*"""
_OPAQUE = r"(?=[\w+/=.~-]{0,200}\d)[\w+/=.~-]{12,}"
# Each has one group: the credential.
_IN_TEXT = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"""(?i)(?:{_PASSWORD})["']?\]?{_GIVEN}["']([^"'\s]{{4,}})["']""",
        rf"""(?i)(?:{_KEY}|\bkey)["']?\]?{_GIVEN}["']({_OPAQUE})["']""",
        rf"(?i)(?:{_PASSWORD}|{_KEY}){_GIVEN}({_OPAQUE})(?=\s|$)",
        r"(?:PASS(?:WORD|WD|PHRASE)|SECRET)=([^\s\"'$(]{4,})(?=\s|$)",
        rf"(?i)--[\w-]{{0,40}}?(?:{_PASSWORD}|token|api[_-]?key)[ =](\w[^\s\"']{{5,}})",
        rf"(?i)[?&][\w-]{{0,40}}?(?:{_PASSWORD}|{_KEY}|signature|sig)=([^&\s\"'{{]{{6,}})",
        rf"\b(?:Bearer|Basic) ({_OPAQUE})",
        r"://[^/\s:@]*:([^/\s{$]+)@",
        r"\b((?:hf_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|pypi-|nvapi-|AIza)[\w-]{20,})",
        r"\b(sk-(?=[\w-]{0,200}\d)[\w-]{20,})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"\b(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+)",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----\s*((?s:.){20,10000}?)\s*-----END",
    )
]
_FOLDERS = {".git", ".hg", ".svn", ".ssh", ".aws", ".azure", ".docker", ".gnupg", ".kube"}
_FILES = re.compile(
    r"\.env(\..+)?|.+\.(env|p12|pfx|keytab)|[._]netrc|\.(pypirc|npmrc|condarc|pgpass|git-credentials)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(\.pub)?|kaggle\.json|(credentials|secrets?)(\.(json|ya?ml|toml))?"
)


def in_variables(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if value and _VARIABLE.search(name) and not _HARMLESS_VALUE.fullmatch(value)
    }


def in_text(text: str) -> Iterator[str]:
    for pattern in _IN_TEXT:
        for found in pattern.findall(text):
            yield from (found, unquote(found))


def is_kept_in(name: str) -> bool:
    """Whether a file is of a kind that exists to hold credentials, or a repository's history."""
    path = PurePosixPath(name)
    return bool(_FOLDERS.intersection(path.parts) or _FILES.fullmatch(path.name))
