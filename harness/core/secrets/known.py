"""Finds known secrets in text, also where they are encoded, wrapped or cut short."""

import base64
import html
import json
import re
import string
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from harness.core.secrets.values import SHORTEST, looks_random

_SAMPLE = 4  # A secret is looked for by samples of this length, and each hit is then extended.
_LONG_PIECE = 20
# Characters that line wrapping can put inside a value: breaks, box edges and quotes.
_WRAP_CHARACTERS = frozenset(" \t\r\n|\N{BOX DRAWINGS LIGHT VERTICAL}\\'\"")
_WIDEST_GAP = 200
# The marks that the harness, pytest, unittest and rich leave where they cut a text.
_CUT = r"(?:\n?\.\.\.\n?|\N{HORIZONTAL ELLIPSIS}|`|\n?\[[\d,]+ (?:chars|bytes left out)\]\n?)"
_BEFORE_A_CUT, _AFTER_A_CUT = re.compile(_CUT), re.compile(rf"{_CUT}\Z")

Span = tuple[int, int]


class Known:
    """A set of secrets, with every spelling in which they may appear in output."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = frozenset(secrets)
        self._spellings = {each for secret in self.secrets for each in _spellings(secret)}
        self._encoded = {each for secret in self.secrets for each in _in_base64(secret)}
        self._samples = [
            (secret[offset : offset + _SAMPLE], offset, secret)
            for secret in self._spellings
            for offset in {*range(0, len(secret) - _SAMPLE, _SAMPLE), len(secret) - _SAMPLE}
        ]

    def whole_in(self, text: str) -> Iterator[Span]:
        for secret in (*self._spellings, *self._encoded):
            end = 0
            while (start := text.find(secret, end)) >= 0:
                end = start + len(secret)
                if not _is_part_of_a_word(text, start, end):
                    yield start, end

    def pieces_in(self, text: str) -> Iterator[Span]:
        """Yield the spans of secrets that are wrapped over lines or truncated."""
        for sample, offset, secret in self._samples:
            end = 0
            while (at := text.find(sample, end)) >= 0:
                start, first = _extended(text, at, secret, offset, -1)
                last_place, last = _extended(text, at, secret, offset, 1)
                end = last_place + 1
                if _is_leak(secret, first, last + 1, text, (start, end)):
                    yield start, end


def _spellings(secret: str) -> set[str]:
    """Return a secret's forms in a URL, a string literal, a shell word and HTML."""
    raw = secret.encode(errors="replace")
    in_addresses = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return {
        secret,
        *in_addresses,
        *(re.sub(r"%..", lambda code: code[0].lower(), each) for each in in_addresses),
        json.dumps(secret)[1:-1],
        repr(secret)[1:-1],
        repr(raw)[2:-1],
        secret.encode("unicode_escape").decode(),
        secret.replace("'", "'\"'\"'"),
        html.escape(secret),
    }


def _in_base64(secret: str) -> Iterator[str]:
    """Yield a secret's three forms inside base64 text, such as an `Authorization` header.

    The length of the text before the secret decides which form appears.
    """
    for shift, mixed in ((0, 0), (1, 2), (2, 3)):
        raw = bytes(shift) + secret.encode(errors="replace")
        yield base64.b64encode(raw).decode()[mixed : len(raw) * 4 // 3]


def _is_part_of_a_word(text: str, start: int, end: int) -> bool:
    """Return whether a short lowercase match is only part of a longer word.

    The password `second` is part of a word in `seconds`, but not in `bob%3Asecond`.
    """
    if end - start >= 8 or not (text[start:end].isalpha() and text[start:end].islower()):
        return False
    before = text[max(start - 2, 0) : start]
    return bool(re.search(r"(?<![\\\d])[a-z]\Z", before)) or text[end : end + 1].islower()


def _extended(text: str, place: int, secret: str, offset: int, step: int) -> tuple[int, int]:
    """Extend a match between `text[place]` and `secret[offset]`, skipping line wraps in the text.

    `step` is 1 to go forwards or -1 to go back. Return the last matching index in the text and in
    the secret.
    """
    while 0 <= offset + step < len(secret):
        wanted, ahead = secret[offset + step], place + step
        while 0 <= ahead < len(text) and text[ahead] != wanted:
            if text[ahead] not in _WRAP_CHARACTERS or abs(ahead - place) > _WIDEST_GAP:
                return place, offset
            ahead += step
        if not 0 <= ahead < len(text):
            break
        place, offset = ahead, offset + step
    return place, offset


def _is_leak(secret: str, first: int, last: int, text: str, span: Span) -> bool:
    """Return whether a piece of a secret that appears in `text` is a leak, not a chance match.

    The piece is `secret[first:last]`, and `span` is its start and end in the text.
    """
    piece, (start, end) = secret[first:last], span
    if piece == secret:
        return not _is_part_of_a_word(text, start, end)
    if len(piece) < SHORTEST:
        return False
    if first == 0 and _BEFORE_A_CUT.match(text, end):
        return True
    if last == len(secret) and _AFTER_A_CUT.search(text[max(start - 40, 0) : start]):
        return True
    if set(piece) <= set(string.hexdigits):
        return len(piece) >= 12  # Fewer turn up by chance among hashes.
    return looks_random(piece) or (len(piece) >= _LONG_PIECE and not re.search(r"[\s/]", piece))
