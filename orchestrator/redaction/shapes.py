"""Finds secrets by their form alone: known services' tokens, private keys and random strings."""

import functools
import importlib
import re
from collections.abc import Iterator

# The plugins of detect-secrets whose patterns need no name beside them. Only the patterns are used,
# so nothing is verified over the network. Its keyword and entropy plugins take too much ordinary
# code for secrets, and Artifactory's takes words such as APACHECONF.
_PLUGINS = {
    "aws": "AWSKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "jwt": "JwtTokenDetector",
    "mailchimp": "MailchimpDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
    "twilio": "TwilioKeyDetector",
}
# Tokens that it lacks, or knows only in one of their forms.
_OWN_TOKENS = (
    r"github_pat_\w{30,}",
    r"hf_[A-Za-z0-9]{30,}",
    r"sk-[\w-]{32,}",
    r"xox[a-z]-[\w-]{10,}",
    r"AIza[\w-]{35}",
    r"(?<=Bearer )(?=[a-zA-Z_.-]*\d)[\w.~+/=-]{16,}",
    r"(?i:(?:(?<=[?&]appid=)|(?<=[?&]app_id=))[\da-f]{20,})",
    r"(?<=Authorization: Basic )[\w+/=]{8,}",
    r"(?:(?<=hooks\.slack\.com/services/)|(?<=/api/webhooks/))[\w/-]{16,}",
)
_MAY_HOLD_A_TOKEN = re.compile(r"[\w-]{16}|Bearer |Basic |/services/|/webhooks/")
_PRIVATE_KEY = re.compile(
    r"BEGIN [A-Z2 ]*PRIVATE KEY[A-Z ]*-+(?!-)((?s:(?!-----).){1,8192})(?:-+END|\Z)"
)
_LINE_OF_A_KEY = re.compile(r"(?<!\\)(?:[A-Za-z0-9+/]{20,}=*|[A-Za-z0-9+/]{4,}=+)")

_SHORTEST_GENERATED = 14  # characters; shorter names of models, such as ResNet50x16V2, look alike
_LONGEST_GENERATED = 128  # anything longer is embedded data
_LONGEST_MEAN_PIECE = 4  # a written-out alphabet has longer runs of one kind of character
_CANDIDATE = re.compile(rf"(?<!\\)[\w+/-]{{{_SHORTEST_GENERATED},}}=*", re.ASCII)
_RUN = re.compile(rf"[A-Za-z0-9]{{{_SHORTEST_GENERATED},}}")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_WORD = re.compile(r"(?=.*[aeiouy])[A-Z]?[a-z]{3,}|[A-Z](?=.?[aeiou])[a-z]{2}")


def tokens_in(text: str) -> Iterator[str]:
    """Yields each token in the format of a service such as GitHub, and each private key line."""
    if _MAY_HOLD_A_TOKEN.search(text):
        yield from (match[0].rstrip(".") for match in _token_pattern().finditer(text))
    for key in _PRIVATE_KEY.finditer(text):
        yield from _LINE_OF_A_KEY.findall(re.sub(r"\\+[rn]", " ", key[1]))


def generated_in(text: str) -> Iterator[str]:
    """Yields each word in a text that looks randomly generated. Absolute paths are skipped."""
    for match in _CANDIDATE.finditer(text):
        word = match[0].lstrip("+-")
        if not word.startswith("/") and is_generated(word):
            yield word


def is_generated(value: str) -> bool:
    """Returns whether a string looks randomly generated, like a key or a token.

    It must mix capitals, small letters and digits, and contain few words. That excludes a
    hexadecimal hash, `Conv2DBackpropInputV2` and a mangled C++ symbol.
    """
    if len(value) > _LONGEST_GENERATED or value.startswith("_Z") or not _CANDIDATE.fullmatch(value):
        return False
    runs = _RUN.findall(re.sub(r"[+/]", "", value) if value.endswith("=") else value)
    return any(map(_is_random, runs))


def _is_random(run: str) -> bool:
    if run.isalpha() or run in (run.lower(), run.upper()) or re.fullmatch(r"0[xX][\da-fA-F]+", run):
        return False
    pieces = _PIECE.findall(run)
    in_words = sum(len(piece) for piece in pieces if _WORD.fullmatch(piece))
    return len(run) <= _LONGEST_MEAN_PIECE * len(pieces) and in_words < len(run) / 2


@functools.cache
def _token_pattern() -> re.Pattern[str]:
    """Returns the pattern that matches the tokens of known providers.

    detect-secrets is imported only here, which keeps it out of every command's start.
    """
    patterns = list(_OWN_TOKENS)
    for module, name in _PLUGINS.items():
        plugin = getattr(importlib.import_module(f"detect_secrets.plugins.{module}"), name)
        # Those that ignore case look for a name, which `scanning` does better.
        patterns += [each.pattern for each in plugin().denylist if not each.flags & re.IGNORECASE]
    start = r"(?:(?<![\w-])|(?<=^-)|(?<=\\n))"  # also after a diff's sign, or an escaped line end
    return re.compile(rf"{start}(?:{'|'.join(patterns)})[\w-]*", re.MULTILINE)
