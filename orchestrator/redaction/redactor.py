"""Takes what is private out of everything that a run stores, since the files go public.

It is applied on the way in, so rendering stays a pure function of the stored data. Every rule
is deterministic and idempotent: a name that is redacted in two files still matches.
"""

import copy
import getpass
import hashlib
import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, TypeVar, cast, get_origin

from orchestrator.locations import WORKER, cache_folder
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.records import Record, storable
from orchestrator.redaction import secrets
from orchestrator.redaction.masking import HIDDEN, MASK, Masker, masked
from orchestrator.redaction.secrets import LONG_SECRET, Secret

R = TypeVar("R", bound=Record)
_Kind = Literal["prose", "output", "name", "source"]

_ALLOWED_VARIABLE = re.compile(
    r"(TF|XLA|OMP|GOMP|KMP|MKL|MKLDNN|ONEDNN|DNNL|OPENBLAS|NUMEXPR|NPY|MALLOC)_\w+"
    r"|CUDA_VISIBLE_DEVICES|KERAS_BACKEND|PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"
    r"|PYTHON(HASHSEED|MALLOC|OPTIMIZE|_GIL|_JIT)",
    re.IGNORECASE,
)
# TF_CONFIG names a cluster's hosts, and the other prefixes belong to Terraform.
_SECRET_VARIABLE = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|CREDENTIAL|(^|_)(API)?(KEY|AUTH|PASS)($|_)|^TF_CONFIG$"
    r"|^TF_(VAR_|CLI_ARGS|CLOUD_|HTTP_)",
    re.IGNORECASE,
)
# A value like this says nothing about anyone, and a rerun needs it.
_SWITCH = re.compile(r"(?i)\d{0,3}|true|false|yes|no|on|off")
_NUMBER = re.compile(r"[\d.,e+-]+")

_URL_CREDENTIAL = re.compile(rf"(?<=://)(?:[^\s/'\"<>]|{MASK.pattern}){{1,2048}}@")
_URL_SECRET = re.compile(
    r"(?i)([?&][\w-]{0,40}(?:token|key|secret|password|signature|credential|sig|auth)=)"
    r"[^\s&'\"<>{}%][^\s&'\"<>]*"
)
_TOKEN = re.compile(
    r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|pypi-Ag[\w-]{30,}|sk-[\w-]{32,}|xox[abprs]-[\w-]{10,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{35}"
    r"|eyJ[\w-]{10,2048}\.[\w-]{10,}\.[\w-]{10,})|(?<=Bearer )[\w.~+/=-]{16,}"
    r"|(?<=Authorization: Basic )[\w+/=]{8,}"
    r"|(?:(?<=hooks\.slack\.com/services/)|(?<=/api/webhooks/))[\w/-]{16,}"
)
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
    | {"kind", "origin", "command", "filter", "reported", "functions", "frames", "key"}
    | {"own_files", "module", "inputs", "data", "selector"}
)
_KINDS: dict[str, _Kind] = dict.fromkeys(_NAME_FIELDS, "name")
_KINDS |= dict.fromkeys(("source", "parts", "apply", "patch"), "source")
_KINDS |= {"printed": "output", "result": "output"}


def is_hidden(value: str) -> bool:
    """Whether a stored value was withheld or respelt, and so cannot repeat the run."""
    return bool(MASK.search(value) or re.search(r"<0x[0-9A-F]{2}>", value))


class Redactor:
    """Knows this machine's private names. The keyword arguments stand in for the real ones."""

    def __init__(
        self,
        folders: Mapping[Path, str] | None = None,
        *,
        known: Iterable[Secret] = (),
        near: Iterable[Path] = (),
        user: str | None = None,
        host: str | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        """`folders` gives further folders to hide, each with the label that replaces it.

        `near` gives the folders, besides the current one, from which a `.env` file may be loaded.
        """
        environ = os.environ if environ is None else environ
        dotenv = secrets.dotenv_variables([Path.cwd(), *near])
        self._folders = _folder_rules(_usual_folders() | dict(folders or {}))
        # In prose only: a command that names this Python as a side must stay usable.
        ours = [WORKER.parent, *([Path(sys.prefix)] if sys.prefix != sys.base_prefix else [])]
        self._installation = _folder_rules(dict.fromkeys(ours, "<verdiff>"))
        # Masking a number on one side would defeat the tolerance within which output is equal.
        variables = [*environ.items(), *(item for item in dotenv if not _NUMBER.fullmatch(item[1]))]
        self._variables = [item for item in variables if not is_tuning(item[0])]
        self._known = [*known, *secrets.in_dotenv(dotenv), *_inherited_secrets(environ)]
        self._masker = Masker(self._known)
        user = _user_name() if user is None else user
        host = socket.gethostname() if host is None else host
        self._in_context = _context_rules(user, host)
        self._words = [
            (re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE), label)
            for word, label in ((host, "<host>"), (host.split(".")[0], "<host>"), (user, "<user>"))
            if not _ORDINARY.fullmatch(word)
        ]

    def text(self, text: str) -> str:
        """For logs and tracebacks."""
        return self._prose(self._masker.in_prose(self._settings(text)))

    def output(self, text: str) -> str:
        """For what is compared between the sides: different secrets stay different."""
        text = self._masker.in_prose(self._settings(text), labelled=True)
        return self._prose(_TOKEN.sub(lambda token: _fingerprint(token[0]), text))

    def name(self, text: str) -> str:
        """For names and commands: paths and credentials go, bare words stay."""
        return self._by_pattern(self._masker.in_name(self._settings(text)))

    def source(self, text: str) -> str:
        """For Python source: an identifier that happens to be a private word is left alone."""
        text = Masker(secrets.in_source(text)).in_code(text)  # as in a local `config.py`
        return _STRING_OR_COMMENT.sub(
            lambda m: self._without_words(self._masker.in_prose(m[0])),
            self._by_pattern(self._masker.in_code(self._settings(text))),
        )

    def variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Variables outside the allow-list keep their name and lose their value."""
        return {name: self._value(name, value) for name, value in variables.items()}

    def record(self, record: R) -> R:
        """A copy with every string redacted, however deep, of the secrets in its command too."""
        redactor = self
        if own := list(_secrets_of(record)):
            redactor = copy.copy(self)
            redactor._masker = Masker([*self._known, *own])
        return cast(R, redactor._walk(record, "prose"))

    def _walk(self, value: object, kind: _Kind) -> object:
        if isinstance(value, str):
            return self.text(value) if kind == "prose" else getattr(self, kind)(value)
        if isinstance(value, Record):
            fields = type(value).model_fields
            free = (item for item in value if get_origin(fields[item[0]].annotation) is not Literal)
            return value.model_copy(update={key: self._field(value, key, v) for key, v in free})
        if isinstance(value, dict):
            walked = {self._walk(key, "name"): self._walk(v, kind) for key, v in value.items()}
            # The whole digest of a returned secret would let anyone test guesses at it.
            if kind == "output" and "digest" in walked and MASK.search(str(walked.get("text"))):
                walked["digest"] = str(walked["digest"])[:4]
            return walked
        if isinstance(value, list):
            return [v if isinstance(v, int | float) else self._walk(v, kind) for v in value]
        if isinstance(value, tuple) and str in map(type, value):
            return getattr(value, "_make", tuple)(self._walk(item, kind) for item in value)
        return value

    def _field(self, record: Record, key: str, value: object) -> object:
        # A side's name is chosen to be published, and every record must agree on it.
        if key == ("name" if isinstance(record, EnvironmentRecord) else "env"):
            return self._by_pattern(self._settings(str(value)))
        if key == "variables" and isinstance(value, dict):
            return self.variables(value)
        if key == "script_args" and isinstance(value, list):
            return self._arguments(value)
        if key == "command" and isinstance(value, list):
            ours, theirs = _split_command(value)
            return [*map(self.name, ours), *self._arguments(theirs)]
        return self._walk(value, _KINDS.get(key, "prose"))

    def _arguments(self, arguments: list[str]) -> list[str]:
        """A secret is taken from its own place however short it is."""
        return [
            self.text(masked(word, [(start, end, HIDDEN) for _, start, end in places]))
            for word, places in secrets.places_in(arguments)
        ]

    def _settings(self, text: str) -> str:
        if "env:" not in text:
            return text
        return _SETTING.sub(lambda m: f"env:{m[1]}={self._value(m[1], m[2])}", text)

    def _value(self, name: str, value: str) -> str:
        if MASK.fullmatch(value):
            return value
        return self.name(value) if _is_shown(name, value) else _fingerprint(f"{name}={value}")

    def _prose(self, text: str) -> str:
        for name, value in self._variables:
            if value and name in text and value in text:
                assignment = rf"(\b{re.escape(name)}['\"]?(?:=|: ?)['\"]?){re.escape(value)}(?!\w)"
                text = re.sub(assignment, rf"\1{HIDDEN}", text)
        text = self._by_pattern(text)
        for pattern, label in self._installation:
            text = pattern.sub(label, text)
        return self._without_words(text)

    def _by_pattern(self, text: str) -> str:
        if "://" in text:
            text = _URL_CREDENTIAL.sub(lambda m: f"{(MASK.findall(m[0]) or [HIDDEN])[-1]}@", text)
            text = _URL_SECRET.sub(rf"\1{HIDDEN}", text)
        for pattern, label in (*self._folders, *self._in_context):
            text = pattern.sub(label, text)
        return storable(_TOKEN.sub(HIDDEN, text))

    def _without_words(self, text: str) -> str:
        for pattern, label in self._words:
            text = pattern.sub(label, text)
        return text


def side_secrets(variables: Iterable[tuple[str, str]]) -> Iterator[Secret]:
    """Of the variables that a side sets. A value that is withheld there is withheld everywhere."""
    for name, value in variables:
        yield from secrets.in_variables([(name, value)])
        if len(value) >= LONG_SECRET and not (
            _is_shown(name, value) or _NUMBER.fullmatch(value) or MASK.search(value)
        ):
            yield Secret(name, value)


def _inherited_secrets(environ: Mapping[str, str]) -> Iterator[Secret]:
    variables = sorted(environ.items())
    yield from secrets.in_variables(variables)
    yield from side_secrets(item for item in variables if _SECRET_VARIABLE.search(item[0]))


def _secrets_of(record: Record) -> Iterator[Secret]:
    """Those that a manifest, its settings or an environment's record brings with it."""
    yield from secrets.in_arguments(getattr(getattr(record, "settings", record), "script_args", []))
    yield from side_secrets(getattr(record, "variables", {}).items())
    ours, theirs = _split_command(getattr(record, "command", []))
    yield from secrets.in_arguments(theirs)
    settings = (match for word in ours for match in _SETTING.finditer(word))
    yield from side_secrets((match[1], match[2].strip("'\"")) for match in settings)
    if workloads := [Path(word) for word in ours if os.path.exists(word)]:
        yield from secrets.in_dotenv(secrets.dotenv_variables(workloads))


def _split_command(command: list[str]) -> tuple[list[str], list[str]]:
    """Returns our own words, and the script's."""
    end = command.index("--") + 1 if "--" in command else len(command)
    return command[:end], command[end:]


def _fingerprint(secret: str) -> str:
    """Two sides may differ in this value alone. 16 bits keep them apart."""
    digest = hashlib.sha256(secret.encode(errors="replace")).hexdigest()
    return f"<hidden-{digest[:4]}>"


def _is_shown(name: str, value: str) -> bool:
    if secrets.is_secret(name, value):
        return False
    return is_tuning(name) or bool(_SWITCH.fullmatch(value) and not _SECRET_VARIABLE.search(name))


def is_tuning(variable: str) -> bool:
    """Whether it tunes performance, so that its value belongs in a report."""
    return bool(_ALLOWED_VARIABLE.fullmatch(variable)) and not _SECRET_VARIABLE.search(variable)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        return ""


def _usual_folders() -> dict[Path, str]:
    folders = {cache_folder(): "<cache>"}
    if len(Path.cwd().parts) > 2:  # "/tmp" or "/content" says nothing about anyone
        folders[Path.cwd()] = "."
    return folders | {Path(os.path.expanduser("~")): "~"}


def _folder_rules(folders: Mapping[Path, str]) -> list[tuple[re.Pattern[str], str]]:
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
