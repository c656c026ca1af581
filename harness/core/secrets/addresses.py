"""Finds and removes the credentials in a URL: a login, or a token in the path or query."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from harness.core.secrets.values import PASSWORD, is_a_word, is_ordinary, looks_random

# After the scheme come the login, the host, and the path with its query.
ADDRESS = re.compile(r"""(?<=://)(?:([^/\s]+)@)?([^/\s@"'<>]*)([^\s"'<>]*)""")
# A login, or the token that a conda server takes as /t/TOKEN at the start of a path.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s]+@)?([^/\s@]*)(?:/t/[\w-]{16,}(?=/))?")
# A password with a slash is not valid in an address, but it is written there all the same.
_SLASHED_LOGIN = re.compile(r"""(?<=://)[\w.%-]+:(?!\d+/|[{$])([^\s@/"']{0,99}/[^\s@"']{0,99})@""")
_BEFORE_A_TOKEN = ("t", "token", "tokens", "key", "priv", "auth")


def without_login(address: str) -> str:
    """Remove a URL's login, so that a lock file names the server the same way for every user."""
    return _LOGIN.sub(r"\1", address)


def without_private_logins(text: str) -> str:
    """Remove the logins from URLs, but keep a plain account name, as in `ssh://git@host`."""

    def shown(found: re.Match[str]) -> str:
        is_web = text.endswith(("http://", "https://"), 0, found.start())
        return found[1] if is_web or not is_a_word(found[0].rpartition("@")[0]) else found[0]

    return _LOGIN.sub(shown, _SLASHED_LOGIN.sub("", text))


def with_empty_password(address: str) -> str:
    """Turn `https://TOKEN@host` into `https://TOKEN:@host`.

    pip sends a lone user name, which is a token, but `requests` needs the colon.
    """
    return re.sub(r"^(https?://[^/\s:@]+)@", r"\1:@", address)


def in_logins(text: str) -> Iterator[str]:
    """Yield the passwords and tokens in the logins of the text's URLs."""
    yield from _SLASHED_LOGIN.findall(text)
    for login, _, _ in ADDRESS.findall(text):
        user, _, password = login.partition(":")
        is_a_token = password in ("", "x-oauth-basic") or looks_random(user)
        if is_a_token and not is_a_word(user):
            yield from (user, unquote(user))
        if password != "x-oauth-basic":
            yield from (password, unquote(password))


def in_paths(text: str) -> Iterator[str]:
    """Yield the parts of URL paths and queries that look like tokens.

    Use this only for servers and webhooks, since the URL of a file often has a hash in its path.
    """
    for _, _, rest in ADDRESS.findall(text):
        parts = re.split(r"[/?&=#]", rest)
        for before, part in zip(["", *parts], parts, strict=False):
            is_named = before in _BEFORE_A_TOKEN or re.search(rf"(?i){PASSWORD}|token(?!i)", part)
            has_digits = re.search(r"(?i)[a-z]\d+[a-z]+\d|[a-z][_-]?\d{5,7}(?!\d)|\d{9}", part)
            is_a_token = looks_random(part) or (is_named and not is_a_word(part)) or has_digits
            if len(part) >= 8 and is_a_token and not is_ordinary(part):
                yield from (part, unquote(part))
