"""Takes credentials, the user's name and home paths out of text. No I/O."""

import base64
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from harness.text import without_credentials

REMOVED = "REMOVED"
_SOMEONE = "someone"
# They name no person, and are ordinary words in code and in images.
_COMMON_ACCOUNTS = (
    *("root", "user", "admin", "nobody", "ubuntu", "debian", "ec2-user", "jovyan", "runner"),
    *("docker", "harness", "python", "test", "app", "dev", "build", "vscode", "conda", _SOMEONE),
)
_ANY_HOME = (
    r"(?<![\w.~-])(?:(?:/mnt/[a-z])?/(?:home|Users)/|[A-Za-z]:[\\/]{1,2}Users[\\/]{1,2})"
    rf"(?!(?:{'|'.join(_COMMON_ACCOUNTS)})(?![\w.@-]))[\w.@-]+"
)
_ADDRESS = re.compile(r"\A#.*|(?<=^ARG ).*|(?<=://)\S+/|(?<=\?)\S+", re.MULTILINE)
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----\n", re.DOTALL)
# Anything shorter also turns up by chance, inside other words and in data.
_DISTINCT_NAME = 5
_DISTINCT_SECRET = 12
_SHORTEST_SECRET = 4


def personal(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in names if len(name) > 1 and name not in _COMMON_ACCOUNTS)


@dataclass(frozen=True)
class Scrubber:
    homes: frozenset[str]
    names: frozenset[str]
    secrets: frozenset[str]

    def __call__(self, text: str) -> str:
        text = without_credentials(text)
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text

    def addresses(self, text: str) -> str:
        """For a Dockerfile or a lock, whose other words are ours, or packages' names."""
        return _ADDRESS.sub(lambda found: self(found[0]), text)

    def certificates(self, bundle: str) -> str:
        """A developer's own authority is often named after them."""

        def kept(found: re.Match[str]) -> str:
            content = base64.b64decode(re.sub(r"[^A-Za-z0-9+/]", "", found[1]) + "===")
            words = re.findall(rb"[ -~]{8,}", content)
            names = (_name_pattern(name) for name in self.names)
            is_named = any(name.search(word.decode()) for name in names for word in words)
            return "" if is_named else found[0]

        return _CERTIFICATE.sub(kept, bundle)

    @cached_property
    def in_binaries(self) -> list[bytes]:
        """What is too long to be in a file by chance."""
        words = [*(f"{home}/" for home in self.homes), *self.names, *self.secrets]
        return [word.encode(errors="replace") for word in words if len(word) > _DISTINCT_NAME]

    @cached_property
    def _rules(self) -> list[tuple[re.Pattern[str], str]]:
        def longest_first(words: Iterable[str]) -> list[str]:
            return sorted(words, key=lambda word: (-len(word), word))

        secrets = [each for each in longest_first(self.secrets) if len(each) >= _SHORTEST_SECRET]
        homes = [rf"(?<![\w.~-]){re.escape(home)}(?![\w-])" for home in longest_first(self.homes)]
        return [
            *((_secret_pattern(secret), REMOVED) for secret in secrets),
            *((re.compile(home), "~") for home in (*homes, _ANY_HOME)),
            *((_name_pattern(name), _SOMEONE) for name in longest_first(self.names)),
        ]


def _secret_pattern(secret: str) -> re.Pattern[str]:
    word = re.escape(secret)
    return re.compile(word if len(secret) >= _DISTINCT_SECRET else rf"(?<!\w){word}(?!\w)")


def _name_pattern(name: str) -> re.Pattern[str]:
    word = re.escape(name)
    if len(name) >= _DISTINCT_NAME:
        return re.compile(rf"(?<![^\W\d_]){word}(?![^\W\d_])", re.IGNORECASE)
    # `max` is a person in /data/max/ and max@host, but not in torch.max, max(x) or max_length.
    return re.compile(rf"(?<![\w.]){word}(?![\w(=.])")
