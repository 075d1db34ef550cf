"""Finds secrets in command-line arguments, environment variables and `.env` files.

A clear name, such as `--password`, marks its value as a secret. After an ambiguous name, such as
`--foo-key`, the value must also look like a secret.
"""

import io
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from dotenv.main import resolve_variables
from dotenv.parser import parse_stream

from orchestrator.errors import InputError
from orchestrator.sources.text import read_for_secrets

LONG_SECRET = 8  # characters; a shorter value turns up in ordinary text by chance


class Secret(NamedTuple):
    name: str  # of the option or variable that held it; empty if only its shape gave it away
    value: str
    inferred: bool = False  # from the text around it, and so it may be an ordinary word


class SecretPlace(NamedTuple):
    """The start and end position of a secret within one command-line argument."""

    name: str
    start: int
    end: int


# These match a name's words, in lower case and joined by "_".
_SWITCH_NAME = re.compile(r"(no|use|ask|skip|prompt|require|enable|disable)_")
_SECRET_NAME = re.compile(
    rf"(?!{_SWITCH_NAME.pattern})\w*?"
    r"(password|passwd|passphrase|secret|token|authorization|(?<![a-z])(pass|pwd?|auth|cookie)"
    r"|(api|app|access|account|secret|private|auth|license|master|client|signing|encryption"
    r"|subscription|service|wandb|comet|openai|kaggle|hf|aws)_?keys?)"
)
_AMBIGUOUS_NAME = re.compile(
    r"(?<![a-z])(\w*(passw(or)?d|secret|apikey)s?|key|token|auth|pass|credentials?|creds?|pat"
    r"|bearer|signature|sig|sas|salt|dsn|webhook)(?![a-z])"
)
_ORDINARY_NAME = re.compile(
    r"\w*_(file|path|dir|folder|name|type|mode|dim|size|len|length|count|col|column|env|sock)"
    r"|(\w*_)?(pad|eos|bos|unk|sep|cls|mask|start|end|stop|special|blank|next|per|max|min|num"
    r"|sort|group|primary|foreign|partition|join|index|cache|label|feature|input|output|target"
    r"|text|image|data|metric|signature|public|first|second|last|one|two|single|multi|forward"
    r"|backward|low|high|compiler)_(token|key|pass)"
)
# Whatever comes before, as in `--data-token`, a value that looks generated settles it.
_ENDS_LIKE_A_SECRET = re.compile(r"(\w*_)?(tokens?|keys?|pass)|[pkt]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SWITCH = re.compile(r"(?i)\d?|true|false|yes|no|on|off|none|null|<hidden.*>|\$\w+|\$?\{\w+\}")
# A number, a few words or a path.
_ORDINARY_VALUE = re.compile(r"[\d.e-]{1,15}|([~.]*/)?[a-z]{1,15}([ _./-][a-z]{1,15})*")
_GENERATED = re.compile(r"(?<![^\W_])(?=(?:[A-Za-z]*\d){2})(?=\d*[A-Za-z])[A-Za-z\d]{12,}")

_OPTION = re.compile(r"--?[A-Za-z][\w.-]*")
_ASSIGNMENT = re.compile(r"[+~]*([\w.@/-]+)=(?!=)(.+)", re.DOTALL)
_QUOTED = r"\"(?P<double>(?:\\.|[^\"\\\n])*)\"|'(?P<single>(?:\\.|[^'\\\n])*)'"
_NAMED = r"(?<![\w.-])(?P<name>[\w.-]{1,100})['\"]?\]?\s*[=:](?!=)\s*"
# Within JSON, a header, a query or a connection string. It looks ahead, since pairs nest.
_PAIR = re.compile(
    rf"(?={_NAMED}(?:{_QUOTED}|(?i:(?:bearer|basic|token) )?(?P<bare>[^\s,;&'\"{{}}\[\]]+)))"
)
_LOGIN = re.compile(r"(?<![\w.%+-])[\w.%+-]*:(?!//)([^\s/'\"]+)@(?!sha256:)[\w\[]")
# A password in a URL may hold a slash, but a port number is none.
_URL_LOGIN = re.compile(r"://[^\s/:@'\"]*:(?!\d+/)([^\s'\"]{1,512})@\w")
_URL_TOKEN = re.compile(rf"://([^\s/:@'\"]{{{2 * LONG_SECRET},}})@")
_USER_OPTION = re.compile(r"-[A-Za-z]*[uU]|--(proxy-)?user")
_USER_AND_PASSWORD = re.compile(r"[^\s:]*:(?!//)(.+)")
# Commands in which `-p` is a password, and words that a bare secret follows.
_PASSWORD_COMMAND = re.compile(r"login|sshpass|mysql\w*|mariadb|mongo\w*")
_BEFORE_SECRET = re.compile(r"(?i)login|echo|[\w.-]*(token|password|secret|_key)")
_BARE_SECRET = re.compile(r"\w[\w+/=-]*")
_DOTENV_NAMES = (".env*", "*.env")
_TEMPLATES = (".example", ".sample", ".template", ".dist")


def is_secret(name: str, value: str) -> bool:
    words = name_words(name)
    if _ENDS_LIKE_A_SECRET.fullmatch(words) and "/" not in value and _GENERATED.search(value):
        return True
    if _SWITCH.fullmatch(value) or _ORDINARY_NAME.fullmatch(words):
        return False
    return bool(_SECRET_NAME.fullmatch(words)) or (
        bool(_AMBIGUOUS_NAME.search(words)) and _is_unusual(value)
    )


def is_secret_name(name: str) -> bool:
    """Returns whether the name alone says that its value is a secret."""
    words = name_words(name)
    return bool(_SECRET_NAME.fullmatch(words)) and not _ORDINARY_NAME.fullmatch(words)


def is_switch_name(name: str) -> bool:
    return bool(_SWITCH_NAME.match(name_words(name)))


def in_urls(text: str) -> Iterator[str]:
    """Yields the password or token of each URL that has one before its host."""
    for pattern in (_URL_LOGIN, _URL_TOKEN) if "@" in text else ():
        yield from (match[1] for match in pattern.finditer(text))


def places_in(arguments: Sequence[str]) -> Iterator[tuple[str, list[SecretPlace]]]:
    """Yields each command-line argument with a list of the positions of the secrets in it."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        places = list(_places_within(word))
        is_value = _OPTION.fullmatch(before) and not re.fullmatch(r"--.*|-\w", word)
        option, start = before if is_value else "", 0
        if not is_secret(option, word) and (assignment := _ASSIGNMENT.fullmatch(word)):
            option, start = assignment[1], assignment.start(2)
        if is_secret(option, word[start:]):
            places.append(SecretPlace(option, start, len(word)))
        elif _USER_OPTION.fullmatch(option) and (login := _USER_AND_PASSWORD.match(word, start)):
            places.append(SecretPlace("password", *login.span(1)))
        yield word, [p for p in places if not _SWITCH.fullmatch(word[p.start : p.end])]


def in_arguments(arguments: Sequence[str]) -> Iterator[Secret]:
    for word, places in places_in(arguments):
        for name, start, end in places:
            yield from with_parts(name, word[start:end])


def in_variables(variables: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    for name, value in variables:
        if name != "PWD" and is_secret(name, value):
            yield from with_parts(name, value)
        for place in _places_within(value):
            yield from with_parts(name, value[place.start : place.end])


def in_dotenv(variables: Sequence[tuple[str, str]]) -> Iterator[Secret]:
    """Yields the secrets among the variables of a `.env` file.

    Such a file is kept for secrets, so a value that looks generated counts under any name.
    """
    yield from in_variables(variables)
    yield from (Secret(name, value) for name, value in variables if _GENERATED.search(value))


def dotenv_variables(folders: Iterable[Path]) -> list[tuple[str, str]]:
    """Returns the variables of `.env`, `prod.env` and similar files, in these folders and above."""
    above = {each for f in map(Path.resolve, folders) for each in (f, *f.parents)}
    found: list[tuple[str, str | None]] = []
    for path in sorted({p for each in above for name in _DOTENV_NAMES for p in each.glob(name)}):
        with suppress(InputError, OSError):  # then the workload cannot read it either
            if path.is_file() and path.suffix not in _TEMPLATES:
                # `dotenv_values` would warn of each line that it cannot parse.
                lines = parse_stream(io.StringIO(read_for_secrets(path)))
                written = [(line.key, line.value) for line in lines if line.key]
                found += [*written, *resolve_variables(written, override=True).items()]
    return [(name, value) for name, value in dict.fromkeys(found) if value]


def name_words(name: str) -> str:
    """Converts a name in any style, such as `apiKey` or `--api-key`, to the form `api_key`."""
    return "_".join(_WORD.findall(name)).lower()


def _is_unusual(value: str) -> bool:
    return len(value) >= LONG_SECRET and not _ORDINARY_VALUE.fullmatch(value)


def _places_within(text: str) -> Iterator[SecretPlace]:
    for pair in _PAIR.finditer(text):
        group = pair.lastgroup or ""
        if is_secret(pair["name"], pair[group]):
            yield SecretPlace(pair["name"], *pair.span(group))
    for pattern in (_LOGIN, _URL_LOGIN, _URL_TOKEN) if "@" in text else ():
        yield from (SecretPlace("password", *match.span(1)) for match in pattern.finditer(text))


def with_parts(name: str, value: str) -> Iterator[Secret]:
    """Yields a secret, and the forms that a program may derive from it.

    Those are the value without quotes or escapes, the part after `user:` or `Bearer`, and the
    random-looking items of a comma-separated list.
    """
    values = [value, unquote(value), value.strip().strip("'\"")]
    values += filter(_GENERATED.search, value.split(","))
    with suppress(ValueError):
        values.append(json.loads(f'"{value}"'))
    if part := re.fullmatch(r"(?:[\w.@+-]+:(?!//)|(?i:bearer|basic|token) )(.+)", value):
        values.append(part[1])
    return (Secret(name, each) for each in values if not _SWITCH.fullmatch(each))


def in_shell_line(line: str) -> Iterator[Secret]:
    try:
        words = shlex.split(line)
    except ValueError:  # an open quote
        words = line.split()
    # `curl -uname:password` and `mysql -ppassword`
    words = [part for word in words for part in re.split(r"(?<=^-[up])(?=.)", word)]
    if any(map(_PASSWORD_COMMAND.fullmatch, words)):
        words = ["--password" if word == "-p" else word for word in words]
    yield from in_arguments(words)
    for before, word in pairwise(words):
        if _BEFORE_SECRET.fullmatch(before) and _BARE_SECRET.fullmatch(word) and _is_unusual(word):
            yield Secret(before, word)
