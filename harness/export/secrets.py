"""What looks like a credential, by its name, its form or its place. No I/O."""

import keyword
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from urllib.parse import unquote

REMOVED = "REMOVED"

_PASSWORD = r"pass(?:word|wd|phrase)|secret"
_TOKEN = r"token|credentials?|webhook|auth(?:orization)?|(?:api|access|private|secret)[_-]?key"
_OF_A_MODEL = re.compile(r"(pad|eos|bos|unk|sep|cls|mask|start|end|stop|max|min|num)_token")
# Long, with a digit, and neither snake_case nor a dotted name.
_OPAQUE = (
    r"(?![a-z]+\d{0,2}(?:[_.][a-z]*\d{0,2})+(?![\w+/=~-]))(?=[\w+/=.~-]{0,200}\d)[\w+/=.~-]{12,}"
)
_LONG = rf"(?=[\w+/=.~-]{{20}}){_OPAQUE}"
# What stands between a name and its value: in an assignment or dictionary; also in a call or list.
_SET = r"""["']?\]?(?:: ?str)?[ \t]*[:=][ \t]*"""
_GIVEN = rf"""(?:[_-]\w{{1,20}})?(?:{_SET}|["'], ?)"""
_NOT_A_TYPE = r"(?!(?:str|bytes|None|null|Optional|Secret|password)|[$<{(\"'])"
# Each has one group: the credential.
_IN_TEXT = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----\s*((?s:.){20,10000}?)\s*-----END",
        rf"""(?i)(?:{_PASSWORD})(?:_key)?{_SET}["']([^"'\s]{{4,}})["']""",
        rf"""(?i)(?:{_PASSWORD}|{_TOKEN}){_GIVEN}["']({_OPAQUE})["']""",
        rf"""(?i)(?<![a-z])key{_GIVEN}["']({_LONG}|[0-9a-f]{{16,}})["']""",
        rf"(?i)(?:{_PASSWORD}|{_TOKEN}|_key){_GIVEN}({_OPAQUE})(?=\s|$)",
        rf"(?i)^[\w \t-]*?(?:{_PASSWORD}): +{_NOT_A_TYPE}(\S{{3,}}[^\s,])[ \t]*$",
        r"(?:PASS(?:WORD|WD|PHRASE)|SECRET)=([^\s\"'$(]{4,})(?=\s|$)",
        rf"(?i)--[\w-]{{0,40}}?(?:{_PASSWORD}|token|api[_-]?key)[ =]((?!\d+\b)\w[^\s\"']{{5,}})",
        rf"(?i)[?&][\w-]{{0,40}}?(?:{_PASSWORD}|{_TOKEN}|signature|sig)=([^&\s\"'{{]{{6,}})",
        rf"\b(?:Bearer|Basic|Token|login) ({_OPAQUE})",
        r"""(?i)auth\w{0,20} ?[=(] ?\(?["'][^"']*["'], ?["']([^"']+)["']""",
        r"""\bcurl\b.{0,200}? (?:-u|--user) ?["']?[^\s:"']+:([^\s"'$]+)""",
        r"://[^/\s:@]*:([^/\s{$]+)@",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]+)",
        r"\b((?:hf_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|pypi-|nvapi-|AIza)[\w-]{20,})",
        r"\b(sk-(?=[\w-]{0,200}\d)[\w-]{20,})",
        r"\b((?:AKIA|ASIA)[A-Z0-9]{16})\b",
        r"\b(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+)",
    )
]
_FOLDERS = re.compile(r"\.(git|hg|svn|ssh|aws|azure|docker|gnupg|kube|huggingface|kaggle)")
_FILES = re.compile(
    r"\.env(rc|\..+)?|.+\.(env|key|pem|p12|pfx|keytab)|[._]netrc|id_(rsa|dsa|ecdsa|ed25519)(\.pub)?"
    r"|\.(pypirc|npmrc|condarc|pgpass|s3cfg|boto|git-credentials)|kaggle\.json"
    r"|(credentials|secrets?|token)(\.(json|ya?ml|toml))?"
)


def in_variables(variables: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if value and _is_secret(name, value)}


def _is_secret(name: str, value: str) -> bool:
    name = name.lower()
    if re.fullmatch(r"\d{0,3}|true|false|yes|no|on|off|none|[/~<\[].*", value, re.IGNORECASE):
        return False
    if re.search(rf"(?:{_PASSWORD})(?![a-z])|_(pass|pwd)$", name):
        return True
    if re.search(rf"(?:{_TOKEN}|_pat|_dsn)(?![a-z])", name):
        return len(value) >= 6 and not value.isdigit() and not _OF_A_MODEL.search(name)
    return bool(re.search(r"(?<![a-z])key(?![a-z])", name) and re.fullmatch(_OPAQUE, value))


def in_text(text: str) -> Iterator[str]:
    for pattern in _IN_TEXT:
        for found in pattern.findall(text):
            yield from (found, unquote(found))


def is_distinct(secret: str) -> bool:
    """Whether it can be replaced wherever it appears, and not only where it is given."""
    is_a_word = keyword.iskeyword(secret) or re.fullmatch(f"{_PASSWORD}|{_TOKEN}", secret)
    return len(secret) >= (10 if secret.isdigit() else 6) and not is_a_word


def removed_from(text: str) -> str:
    def blanked(found: re.Match[str]) -> str:
        return text[found.start() : found.start(1)] + REMOVED + text[found.end(1) : found.end()]

    for pattern in _IN_TEXT:
        text = pattern.sub(blanked, text)
    return text


def is_kept_in(name: str) -> bool:
    """Whether a file is of a kind that exists to hold credentials, or a repository's history."""
    path = PurePosixPath(name)
    return bool(any(map(_FOLDERS.fullmatch, path.parts)) or _FILES.fullmatch(path.name))
