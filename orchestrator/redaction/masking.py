"""Removes known secrets from text, in each spelling that a program may have given them.

The less a secret stands out, the more its surroundings must agree:

- a long one that is no plain word goes wherever it stands, and so does an end that a cut left;
- a shorter one goes as a whole word, but a plain word or number stays in names and code;
- one of under four characters, one like `admin`, or a short word that was only inferred to be a
  secret, goes only after a word such as `password`.
"""

import base64
import hashlib
import html
import json
import re
from collections import Counter, defaultdict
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


class Masker:
    """Secrets are indexed by their ends, so a text costs about the same however many are known."""

    def __init__(self) -> None:
        self._labels: dict[str, str] = {}  # each says which secret stood there
        self._named: Counter[str] = Counter()
        self._words: set[str] = set()  # that count only after a label
        self._by_end: dict[str, list[str]] = defaultdict(list)
        self._lengths: frozenset[int] = frozenset()  # of those ends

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
            for end in (spelling[:_SHORTEST_FRAGMENT], spelling[-_SHORTEST_FRAGMENT:]):
                self._by_end[end].append(spelling)
                self._lengths |= {len(end)}

    def in_prose(self, text: str, labelled: bool = False) -> str:
        near = self._near(text)
        spans = [*_whole(near, text, self._counts_in_prose), *_heads(near, text, _CUT_AFTER)]
        spans += _tails(near, text)
        return masked(text, spans if labelled else _unlabelled(spans))

    def in_name(self, text: str) -> str:
        """Cases that differ only in a secret parameter keep different names."""
        if not (near := self._near(text)):
            return text
        text = masked(text, [*_whole(near, text, _in_code), *_heads(near, text, _ELLIPSIS)])
        return _PARAMETERS.sub(lambda match: self.in_prose(match[0], labelled=True), text)

    def in_code(self, text: str) -> str:
        return masked(text, _unlabelled(_whole(self._near(text), text, _in_code)))

    def _next_label(self, name: str) -> str:
        word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        self._named[word] += 1
        count = self._named[word]
        return f"<hidden:{word}_{count}>" if count > 1 else f"<hidden:{word}>"

    def _near(self, text: str) -> dict[str, str]:
        """Returns the secrets of which the text holds an end, with their labels."""
        pieces = {text[i : i + n] for n in self._lengths for i in range(len(text) - n + 1)}
        ends = sorted(piece for piece in pieces if piece in self._by_end)
        return {secret: self._labels[secret] for end in ends for secret in self._by_end[end]}

    def _counts_in_prose(self, secret: str, text: str, start: int) -> bool:
        is_word = secret in self._words or _PLACEHOLDER.fullmatch(secret)
        if len(secret) >= _SHORTEST_WORD and not is_word:
            return True
        return bool(_LABEL.search(text, max(0, start - 40), start))


def _whole(
    near: dict[str, str], text: str, counts: Callable[[str, str, int], bool]
) -> Iterator[_Replacement]:
    """`counts` says whether a secret that is easily mistaken is one, as a word there."""
    for secret, label in near.items():
        for start in _occurrences(secret, text) if secret in text else ():
            end = start + len(secret)
            is_word = _WORD_START.match(text, start) and _WORD_END.match(text, end)
            if _stands_out(secret, LONG_SECRET) or (is_word and counts(secret, text, start)):
                yield start, end, label


def _heads(near: dict[str, str], text: str, cut: re.Pattern[str]) -> Iterator[_Replacement]:
    """The start of a secret, where a cut follows."""
    for secret, label in near.items() if cut.search(text) else ():
        for start in _occurrences(secret[:_SHORTEST_FRAGMENT], text):
            head = _common_start(secret, text[start : start + len(secret)]).rstrip(".")
            if _stands_out(head, _SHORTEST_FRAGMENT) and cut.match(text, start + len(head)):
                yield start, start + len(head), label


def _tails(near: dict[str, str], text: str) -> Iterator[_Replacement]:
    """The end of a secret, where a cut precedes."""
    for secret, label in near.items():
        for last in _occurrences(secret[-_SHORTEST_FRAGMENT:], text):
            end = last + min(len(secret), _SHORTEST_FRAGMENT)
            before = text[max(0, end - len(secret)) : end]
            tail = _common_start(secret[::-1], before[::-1])[::-1]
            start = end - len(tail)
            if _stands_out(tail, _SHORTEST_FRAGMENT) and _CUT_BEFORE.match(text, start):
                yield start, end, label


def fingerprint(secret: str) -> str:
    """Returns a mask with 16 bits of a hash, which keep apart two sides that differ in it alone."""
    digest = hashlib.sha256(secret.encode(errors="replace")).hexdigest()
    return f"<hidden-{digest[:4]}>"


def masked(text: str, spans: list[_Replacement]) -> str:
    """Overlapping spans become one mask, and a mask that is already there stays."""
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


def _occurrences(part: str, text: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + 1)
