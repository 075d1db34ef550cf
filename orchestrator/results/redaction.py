"""Takes what is private out of everything that a run stores, since the files go public.

It is applied on the way in, so rendering stays a pure function of the stored data. Every rule
is deterministic and idempotent: a name that is redacted in two files still matches.
"""

import getpass
import hashlib
import os
import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, TypeVar, cast

from orchestrator.locations import cache_folder
from orchestrator.records import Record

R = TypeVar("R", bound=Record)
_Kind = Literal["prose", "name", "source"]

HIDDEN = "<hidden>"

# Variables that tune performance, and so belong in a report.
_ALLOWED_VARIABLE = re.compile(
    r"(TF|XLA|OMP|GOMP|KMP|MKL|MKLDNN|ONEDNN|DNNL|OPENBLAS|NUMEXPR|NPY|MALLOC)_\w+"
    r"|CUDA_VISIBLE_DEVICES|KERAS_BACKEND|PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
    r"|PYTHON(HASHSEED|MALLOC|OPTIMIZE|_GIL|_JIT)",
    re.IGNORECASE,
)
# TF_CONFIG names a cluster's hosts, and TF_VAR_ belongs to Terraform.
_SECRET_VARIABLE = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|CREDENTIAL|(^|_)(API)?(KEY|AUTH|PASS)($|_)|^TF_CONFIG$|^TF_VAR_",
    re.IGNORECASE,
)
# A value like this says nothing about anyone, and a rerun needs it.
_SWITCH = re.compile(r"(?i)\d{0,3}|true|false|yes|no|on|off")
_SHORTEST_SECRET = 8  # a shorter value, such as "1" or "true", is all over ordinary text

_HIDDEN_VALUE = re.compile(r"<hidden(-[0-9a-f]{4})?>")
_URL_CREDENTIAL = re.compile(r"(?<=://)[^\s/'\"<>]{1,2048}@")
_URL_SECRET = re.compile(
    r"(?i)([?&][\w-]{0,40}(?:token|key|secret|password|signature|credential|sig|auth)=)"
    r"[^\s&'\"<>{}%][^\s&'\"<>]*"
)
_TOKEN = re.compile(
    r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|pypi-Ag[\w-]{30,}|sk-[\w-]{32,}|xox[abprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{35}"
    r"|eyJ[\w-]{10,2048}\.[\w-]{10,}\.[\w-]{10,})|(?<=Bearer )[\w.~+/=-]{16,}"
    r"|(?<=Authorization: Basic )[\w+/=]{8,}"
)
_SECRET_OPTION = re.compile(r"(?i)--?[\w-]*(?:token|password|passwd|secret|api[-_]?key)")
_SETTING = re.compile(r"\benv:(\w+)=('[^']*'|\"[^\"]*\"|\S*?)(?=(?:#\d+)?(?:\s|$))")
_STRING_OR_COMMENT = re.compile(
    r"#[^\n]*|\"\"\".*?\"\"\"|'''.*?'''|\"(?:\\.|[^\"\\\n])*\"|'(?:\\.|[^'\\\n])*'", re.DOTALL
)

# Accounts and hosts whose names identify nobody and turn up in ordinary text.
_ORDINARY = re.compile(
    r"(?i).{0,3}|root|tests?|testing|user|admin|guest|ubuntu|debian|fedora|centos|alpine|arch|linux"
    r"|localhost|local|runner|runsc|docker|jenkins|build|builder|worker|server|client|main|master"
    r"|default|python|conda|tensorflow|keras|numpy|torch|data|model|train|bench|benchmark|node|host"
    r"|work|home|code|sandbox|container|nobody|session|tensor|graph|colab|mark|will|page|time"
    r"|memory|desktop|laptop|machine|compute|agent|demo|verdiff"
)
# Fields that other records refer to, or that must still resolve when a run is repeated.
_NAME_FIELDS = frozenset(
    {"case", "env", "name", "workload", "reference", "spelling", "path", "file", "files", "id"}
    | {"machine", "digest", "lock", "requirements", "packages", "modules", "imported", "status"}
    | {"kind", "origin", "command", "filter", "reported"}
)


def is_hidden(value: str) -> bool:
    """Whether a stored value was withheld, and so cannot be used to repeat the run."""
    return _HIDDEN_VALUE.search(value) is not None


class Redactor:
    """Knows this machine's private names. The keyword arguments stand in for the real ones."""

    def __init__(
        self,
        folders: Mapping[Path, str] | None = None,
        *,
        secrets: Iterable[str] = (),
        user: str | None = None,
        host: str | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        """`folders` gives further folders to hide, each with the label that replaces it."""
        environ = os.environ if environ is None else environ
        self._folders = _folder_rules(folders or {})
        self._variables = {name: value for name, value in environ.items() if not _allowed(name)}
        self._secrets: list[str] = []
        self._add_secrets(secrets)
        self._add_secrets(v for name, v in environ.items() if _SECRET_VARIABLE.search(name))
        user = _user_name() if user is None else user
        host = socket.gethostname() if host is None else host
        self._in_context = _context_rules(user, host)
        self._words = [
            (re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE), label)
            for word, label in ((host, "<host>"), (host.split(".")[0], "<host>"), (user, "<user>"))
            if not _ORDINARY.fullmatch(word)
        ]

    def text(self, text: str) -> str:
        """For logs, tracebacks and printed output."""
        for name, value in self._variables.items():
            if value and name in text and value in text:
                assignment = rf"(\b{re.escape(name)}['\"]?(?:=|: ?)['\"]?){re.escape(value)}(?!\w)"
                text = re.sub(assignment, rf"\1{HIDDEN}", text)
        return self._without_words(self.name(text))

    def name(self, text: str) -> str:
        """For names and commands: paths and credentials go, bare words stay."""
        if "env:" in text:
            text = _SETTING.sub(lambda m: f"env:{m[1]}={self._value(m[1], m[2])}", text)
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        if "://" in text:
            text = _URL_SECRET.sub(rf"\1{HIDDEN}", _URL_CREDENTIAL.sub(f"{HIDDEN}@", text))
        for pattern, label in (*self._folders, *self._in_context):
            text = pattern.sub(label, text)
        return _TOKEN.sub(HIDDEN, text)

    def source(self, text: str) -> str:
        """For Python source: an identifier that happens to be the user's name is left alone."""
        return _STRING_OR_COMMENT.sub(lambda m: self._without_words(m[0]), self.name(text))

    def variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Variables outside the allow-list keep their name and lose their value."""
        return {name: self._value(name, value) for name, value in variables.items()}

    def record(self, record: R) -> R:
        """A copy with every string redacted, however deep."""
        return cast(R, self._walk(record, "prose"))

    def _walk(self, value: object, kind: _Kind) -> object:
        if isinstance(value, str):
            return {"prose": self.text, "name": self.name, "source": self.source}[kind](value)
        if isinstance(value, Record):
            return value.model_copy(update={key: self._field(key, item) for key, item in value})
        if isinstance(value, dict):
            return {self._walk(key, "name"): self._walk(item, kind) for key, item in value.items()}
        if isinstance(value, list):
            return [v if isinstance(v, int | float) else self._walk(v, kind) for v in value]
        return value

    def _field(self, key: str, value: object) -> object:
        if key == "variables" and isinstance(value, dict):
            return self.variables(value)
        if key in ("command", "script_args") and isinstance(value, list):
            value = _without_secret_options(value)
        kind: _Kind = "source" if key == "source" else "name" if key in _NAME_FIELDS else "prose"
        return self._walk(value, kind)

    def _value(self, name: str, value: str) -> str:
        if _HIDDEN_VALUE.fullmatch(value):
            return value
        if _allowed(name) or (_SWITCH.fullmatch(value) and not _SECRET_VARIABLE.search(name)):
            return self.name(value)
        # Two sides may differ in this value alone; 16 bits keep them apart and reveal no secret.
        digest = hashlib.sha256(f"{name}={value}".encode(errors="replace")).hexdigest()
        return f"<hidden-{digest[:4]}>"

    def _without_words(self, text: str) -> str:
        for pattern, label in self._words:
            text = pattern.sub(label, text)
        return text

    def _add_secrets(self, values: Iterable[str]) -> None:
        long_enough = {value for value in values if len(value) >= _SHORTEST_SECRET}
        self._secrets = sorted({*self._secrets, *long_enough}, key=lambda s: (-len(s), s))


def _allowed(variable: str) -> bool:
    return bool(_ALLOWED_VARIABLE.fullmatch(variable)) and not _SECRET_VARIABLE.search(variable)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        return ""


def _folder_rules(extra: Mapping[Path, str]) -> list[tuple[re.Pattern[str], str]]:
    folders = {cache_folder(): "<cache>"}
    if len(Path.cwd().parts) > 2:  # "/tmp" or "/content" says nothing about anyone
        folders[Path.cwd()] = "."
    folders |= {Path(os.path.expanduser("~")): "~", **extra}
    labels = {
        str(spelling): label
        for folder, label in folders.items()
        for spelling in (folder.absolute(), folder.resolve())
        if len(spelling.parts) > 1
    }
    return [
        (
            re.compile(rf"(?:(?<![\w.~>-])|(?<=\\n)){re.escape(folder)}(?![\w-]|\.\w)"),
            labels[folder].replace("\\", r"\\"),
        )
        for folder in sorted(labels, key=len, reverse=True)
    ]


def _context_rules(user: str, host: str) -> list[tuple[re.Pattern[str], str]]:
    """Places where a word is surely the user's or the host's name, however ordinary it is."""
    user_name, host_name = re.escape(user), re.escape(host)
    rules = []
    if user and host:
        rules.append((rf"(?<!\w){user_name}@{host_name}(?!\w)", "<user>@<host>"))
    if user:
        rules.append((rf"(?:/home/|/Users/|[A-Z]:\\+Users\\+){user_name}(?![\w-])", "~"))
        rules.append((rf"(?<=-of-){user_name}(?=[/\\])", "<user>"))
    if not _ORDINARY.fullmatch(user):
        rules.append((rf"((?<![\w.~>/-])/(?:[\w.-]+/){{1,12}}){user_name}(?![\w.-])", r"\1<user>"))
    if host:
        rules.append(
            (rf"(?i)(\bhost(?:name)?(?:=|: )){host_name}(?![\w.(\[-])(?=\s|$)", r"\1<host>")
        )
    return [(re.compile(pattern), label) for pattern, label in rules]


def _without_secret_options(words: list[str]) -> list[str]:
    """`--token abc` and `--token=abc` among a script's arguments."""
    kept = []
    for before, word in zip(["", *words], words, strict=False):
        option, equals, _ = word.partition("=")
        if _SECRET_OPTION.fullmatch(before) and not word.startswith("-"):
            kept.append(HIDDEN)
        else:
            kept.append(
                f"{option}={HIDDEN}" if equals and _SECRET_OPTION.fullmatch(option) else word
            )
    return kept
