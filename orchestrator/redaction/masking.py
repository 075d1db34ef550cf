"""Replaces known secrets in text with masks, including their escaped and encoded forms.

The more a secret looks like ordinary text, the more evidence is needed to mask it:

- A long secret that is not a plain word is masked everywhere. So is its start or end, if the text
  was truncated in the middle of the secret.
- A shorter secret is masked only as a whole word. If it is a plain word or a number, it is not
  masked in names or code.
- Some secrets are masked only after a word such as `password`: those under four characters, common
  ones such as `admin`, and short words that were only guessed to be secrets.
"""

import base64
import bisect
import hashlib
import html
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus

from orchestrator.redaction.secrets import LONG_SECRET, Secret

HIDDEN = "<hidden>"
MASK = re.compile(r"<hidden(?:-[0-9a-f]{4}|:\w+)?>")

_Replacement = tuple[int, int, str]  # start, end and what replaces the text between them

_SHORTEST_WORD = 4
_SHORTEST_FRAGMENT = 6
_PLAIN = re.compile(r"[A-Z]?[a-z]{1,11}|[A-Z]{1,12}|[\d.]{1,11}")
# What a development set-up has for a password. Each is also a word that programs use.
_PLACEHOLDER = re.compile(
    r"(?i)password|pass|secret|token|test|admin|root|user|default|basic|postgres"
)
_LABEL = re.compile(r"(?i)(?:key|token|pass\w*|pwd?|secret|auth\w*)[\\'\"\]]*[ =:,>]+b?[\\'\"]*\Z")
# A letter that ends an escape, as in "\n" or "%3D", is not part of the word after it.
_WORD_START = re.compile(r"(?<![^\W_])(?<!\d\.)|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\dm)")
_WORD_END = re.compile(r"(?![^\W_]|\.\d)")
_ELLIPSIS = re.compile(r"['\"]?(?:\.\.\.| ?…)")
# A hint may follow the reason for a failure, and a cut may fall within an escape or a character.
_CUT_AFTER = re.compile(rf"\ufffd?(?:\\\w*)?(?:{_ELLIPSIS.pattern}|$|\. [A-Z])", re.MULTILINE)
_CUT_BEFORE = re.compile(r"^|(?<=\.\.\.)|(?<=[…\ufffd])", re.MULTILINE)
_PARAMETERS = re.compile(r"\[.*\]")

_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],  # in a string that holds both kinds of quote
    lambda text: ascii(text)[1:-1],
    lambda text: repr(_bytes(text))[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: quote(_bytes(text)),
    lambda text: quote(_bytes(text), safe=""),
    lambda text: quote_plus(_bytes(text)),
    lambda text: text.replace("'", "'\"'\"'"),  # shlex.quote
    lambda text: _bytes(text).decode(errors="replace"),
    lambda text: text.encode(errors="backslashreplace").decode(),
    lambda text: " ".join(text.split()),
    html.escape,
)


class _Index:
    """An index that finds known words in a text, at a cost that does not grow with their number."""

    def __init__(self) -> None:
        self._words: dict[str, list[str]] = {}  # in order, by their start
        self._lengths: dict[str, list[int]] = {}  # of those words, the longest first
        self._start_lengths: frozenset[int] = frozenset()

    def add(self, word: str) -> None:
        start = word[:_SHORTEST_FRAGMENT]
        bisect.insort(self._words.setdefault(start, []), word)
        self._lengths[start] = sorted({*self._lengths.get(start, ()), len(word)}, reverse=True)
        self._start_lengths |= {len(start)}

    def places(self, text: str) -> Iterator[tuple[int, list[int]]]:
        """Yields each position in a text where a known word may begin, and its possible lengths."""
        lengths = self._lengths
        for n in self._start_lengths:
            found = [i for i in range(len(text) - n + 1) if text[i : i + n] in lengths]
            yield from ((i, lengths[text[i : i + n]]) for i in found)

    def beginnings(self, text: str) -> Iterator[tuple[int, str, str]]:
        """Finds the places where a text matches the beginning of a known word.

        For each place, it yields the position, the part that matches, and the whole word.
        """
        done = 0
        for start in range(len(text) if self._words else 0):
            key = text[start : start + _SHORTEST_FRAGMENT]
            if start >= done and key in self._lengths:
                words, ahead = self._words[key], text[start : start + self._lengths[key][0]]
                after = bisect.bisect(words, ahead)
                shared = {_common_start(w, ahead): w for w in words[max(0, after - 1) : after + 1]}
                longest = max(shared, key=len)
                yield start, longest, shared[longest]
                done = start + len(longest) - _SHORTEST_FRAGMENT


class Masker:
    """Holds the known secrets, with their escaped and encoded forms, and masks them in text."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}  # each says which secret stood there
        self._named: Counter[str] = Counter()
        self._words: set[str] = set()  # that count only after a label
        self._forwards, self._backwards = _Index(), _Index()

    def __len__(self) -> int:
        return len(self._labels)

    def __contains__(self, text: str) -> bool:
        return text in self._labels

    def add(self, secret: Secret) -> None:
        name, value, inferred = secret
        if value in self._labels or not value:
            return
        if inferred and len(value) < LONG_SECRET and _PLAIN.fullmatch(value):
            self._words.add(value)
        # A secret without a name is too long to guess, and has the same label in a resumed run.
        label = self._next_label(name) if name else fingerprint(value)
        for spelling in [each for each in _spellings(value) if each not in self._labels]:
            self._labels[spelling] = label
            self._forwards.add(spelling)
            self._backwards.add(spelling[::-1])

    def in_prose(self, text: str, labelled: bool = False) -> str:
        spans = [*self._whole(text, self._counts_in_prose), *self._heads(text, _CUT_AFTER)]
        spans += self._tails(text)
        return masked(text, spans if labelled else _unlabelled(spans))

    def in_name(self, text: str) -> str:
        """Masks the secrets in a case's name. Names that differ only in a secret stay different."""
        text = masked(text, [*self._whole(text, _in_code), *self._heads(text, _ELLIPSIS)])
        return _PARAMETERS.sub(lambda match: self.in_prose(match[0], labelled=True), text)

    def in_code(self, text: str) -> str:
        return masked(text, _unlabelled(self._whole(text, _in_code)))

    def _next_label(self, name: str) -> str:
        word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        self._named[word] += 1
        count = self._named[word]
        return f"<hidden:{word}_{count}>" if count > 1 else f"<hidden:{word}>"

    def _counts_in_prose(self, secret: str, text: str, start: int) -> bool:
        is_word = secret in self._words or _PLACEHOLDER.fullmatch(secret)
        if len(secret) >= _SHORTEST_WORD and not is_word:
            return True
        return bool(_LABEL.search(text, max(0, start - 40), start))

    def _whole(self, text: str, counts: Callable[[str, str, int], bool]) -> Iterator[_Replacement]:
        """Yields the start, end and mask of each known secret that appears complete in the text.

        A secret that could be ordinary text must be a separate word, and the function `counts` must
        accept it at that position.
        """
        for start, lengths in self._forwards.places(text):
            for secret in filter(self.__contains__, (text[start : start + n] for n in lengths)):
                end = start + len(secret)
                is_word = _WORD_START.match(text, start) and _WORD_END.match(text, end)
                if _stands_out(secret, LONG_SECRET) or (is_word and counts(secret, text, start)):
                    yield start, end, self._labels[secret]
                    break

    def _heads(self, text: str, cut: re.Pattern[str]) -> Iterator[_Replacement]:
        """Yields the start, end and mask of each secret whose end was cut off in the text.

        `cut` matches a sign that the text was truncated, such as `...`.
        """
        for start, head, secret in self._forwards.beginnings(text) if cut.search(text) else ():
            end = start + len(head.rstrip("."))
            if _stands_out(text[start:end], _SHORTEST_FRAGMENT) and cut.match(text, end):
                yield start, end, self._labels[secret]

    def _tails(self, text: str) -> Iterator[_Replacement]:
        """Yields the start, end and mask of each secret whose beginning was cut off in the text."""
        for from_end, tail, secret in self._backwards.beginnings(text[::-1]):
            end = len(text) - from_end
            start = end - len(tail)
            if _stands_out(text[start:end], _SHORTEST_FRAGMENT) and _CUT_BEFORE.match(text, start):
                yield start, end, self._labels[secret[::-1]]


def fingerprint(secret: str) -> str:
    """Returns the mask for a secret. It has 16 bits of the secret's hash, to tell secrets apart."""
    digest = hashlib.sha256(secret.encode(errors="replace")).hexdigest()
    return f"<hidden-{digest[:4]}>"


def masked(text: str, spans: list[_Replacement]) -> str:
    """Returns the text with each of `spans`, given as (start, end, mask), replaced by its mask.

    Overlapping spans become one mask. A mask that is already in the text is kept.
    """
    if not spans:
        return text
    spans = [*((*mask.span(), mask[0]) for mask in MASK.finditer(text)), *spans]
    pieces, done = [], 0
    for start, end, mask in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            pieces += [text[done:start], mask]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _spellings(secret: str) -> set[str]:
    spellings = {secret}
    for _ in range(2):  # such as JSON within a repr
        spellings |= {escape(text) for text in spellings for escape in _ESCAPES}
    if len(secret) >= LONG_SECRET:
        spellings.add(base64.b64encode(_bytes(secret)).decode().rstrip("="))
        # An exception's first line is stored apart, and a logger may prefix each line.
        lines = map(str.strip, secret.splitlines())
        spellings.update(line for line in lines if _stands_out(line, LONG_SECRET))
    return spellings - {""}


def _bytes(text: str) -> bytes:
    return re.sub("[\ud800-\udc7f\udd00-\udfff]", "?", text).encode(errors="surrogateescape")


def _stands_out(text: str, length: int) -> bool:
    return len(text) >= length and not _PLAIN.fullmatch(text)


def _unlabelled(spans: Iterable[_Replacement]) -> list[_Replacement]:
    return [(start, end, HIDDEN) for start, end, _ in spans]


def _in_code(secret: str, text: str, start: int) -> bool:
    return _stands_out(secret, _SHORTEST_WORD)


def _common_start(first: str, second: str) -> str:
    pairs = enumerate(zip(first, second, strict=False))
    return first[: next((i for i, (a, b) in pairs if a != b), len(second))]
