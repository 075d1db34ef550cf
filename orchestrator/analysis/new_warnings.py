"""Reads warnings from a program's output, and finds those that only one side gives."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from orchestrator.model.output import GivenWarning

MOST_KEPT = 200  # of one execution
_MOST_NEW = 10
_LONGEST_MESSAGE = 400  # characters
_OPENING = 200
# Two messages are one warning, reworded, if they share this much of all their words.
_LEAST_SHARED_WORDS = 0.7

_OF_PYTHON = re.compile(r"\S[^\n]*?:\d+: (?P<category>\w*Warning):(?: (?P<message>.*))?$")
# As TensorFlow, XLA and PyTorch log from C++: a level, perhaps a time, and a place in a file.
_OF_NATIVE_CODE = re.compile(
    r"(?:[\d:. -]+: )?\[?W[\d:. ]* \S+:\d+\] (?:Warning: )?(?P<message>.+)"
)
_OF_A_LOG = re.compile(
    r"(?:\d[\d:.,/T -]*+|\[(?!W(?i:arn))[^\]]{1,40}\] ?|(?!WARN)[\w.]++ - |[|:-] ?){0,6}+"
    r"(?:\[(?:WARN(?:ING)?|[Ww]arning)\]:?|WARN(?:ING)?\b ?[:|-]?|[Ww]arning:)"
    r"(?:(?P<category>[\w.]+):(?! ))? *(?P<message>.+)"
)
# What libraries say at every start, or about their own logging.
_NOISE = re.compile(
    r"oneDNN custom operations|Unable to register cu\w+ factory|computation placer already regis"
    r"|All log messages before absl::InitializeLog|Logging before (?:flag parsing|InitGoogle)"
    r"|TF-TRT Warning|Cannot dlopen some TensorRT|Could not find cuda drivers"
    r"|Could not load dynamic library 'lib(?:nvinfer|cudart)|failed call to cuInit"
    r"|binary (?:is optimized|was not compiled) to use|successful NUMA node read"
    r"|Local rendezvous is aborting with status: OUT_OF_RANGE|OUT_OF_RANGE: End of sequence"
)
_VARYING = re.compile(r"0x[0-9a-f]+|\S*/\S*/\S*|\d+")
_WORD = re.compile(r"[^\W\d]{2,}")
_ABOUT_RESULTS = re.compile(
    r"(?i)incorrect|wrong|unexpected|ignor|destroy|los[st]\b|overflow|invalid value|\bnan\b"
    r"|converge|truncat|discard|precision|divide by zero|ran out of data|no effect"
)
_ABOUT_TIME = re.compile(
    r"(?i)slow|performance|retrac|recompil|fall(?:s|ing)? ?back|cach|while_loop|inefficien|fragment"
    r"|expensive"
)
_ABOUT_THE_MACHINE = re.compile(r"(?i)memory|\bcpu\b|\bgpu\b")
_ABOUT_THE_FUTURE = re.compile(r"(?i)deprecat|future|will be removed|legacy")


def warning_in(line: str) -> GivenWarning | None:
    """Returns the warning that a line of output gives, or None.

    The message is empty if Python printed it on the lines below.
    """
    if "W" not in line and "warning" not in line:
        return None
    if match := _OF_PYTHON.match(line):
        return given(match["category"], match["message"] or "")
    if match := _OF_NATIVE_CODE.match(line):
        return given("log", match["message"])
    if match := _OF_A_LOG.match(line):
        return warning_in(match["message"]) or given(match["category"] or "log", match["message"])
    return None


def given(category: str, message: str) -> GivenWarning:
    """Returns a warning with the first line of its message. Further lines often quote code."""
    first = message.strip().partition("\n")[0].strip()
    if len(first) > _LONGEST_MESSAGE:  # between words, so that no secret is cut in two
        first = first[:_LONGEST_MESSAGE].rpartition(" ")[0] + " ..."
    return GivenWarning(category=category, message=first)


def distinct(warnings: Iterable[GivenWarning]) -> list[GivenWarning]:
    """Returns the first `MOST_KEPT` warnings that are no noise and differ in more than numbers."""
    kept: dict[frozenset[str], GivenWarning] = {}
    for warning in warnings:
        if (words := _words(warning)) and not _NOISE.search(warning.message):
            kept.setdefault(words, warning)
        if len(kept) == MOST_KEPT:
            break
    return list(kept.values())


def new_warnings(
    baseline: Sequence[Sequence[GivenWarning]], env: Sequence[Sequence[GivenWarning]]
) -> list[GivenWarning]:
    """Returns what most executions of `env` warn of and none of the baseline's does.

    Each side has one list for each execution. The most telling warnings come first.
    """
    if any(len(execution) >= MOST_KEPT for execution in baseline):  # it may give any other too
        return []
    known = {_words(warning) for execution in baseline for warning in execution}
    counts = Counter(_words(warning) for execution in env for warning in execution)
    found = []
    for warning in distinct(warning for execution in env for warning in execution):
        words = _words(warning)
        if not any(_are_alike(words, other) for other in known):
            known.add(words)
            if 2 * sum(n for each, n in counts.items() if _are_alike(words, each)) > len(env):
                found.append(warning)
    return most_telling(found)


def most_telling(warnings: Iterable[GivenWarning]) -> list[GivenWarning]:
    """Returns a few of the warnings: first those on results and time, and deprecations last."""

    def rank(warning: GivenWarning) -> int:
        text = f"{warning.category} {warning.message}"
        if _ABOUT_THE_FUTURE.search(text):
            return 3
        is_of_speed = _ABOUT_TIME.search(text) or _ABOUT_THE_MACHINE.search(text)
        return 0 if _ABOUT_RESULTS.search(text) else 1 if is_of_speed else 2

    return sorted(distinct(warnings), key=rank)[:_MOST_NEW]


def is_about_time(warning: GivenWarning) -> bool:
    """Returns whether a warning opens with a word on speed. Its advice may mention anything."""
    text = f"{warning.category} {warning.message[:_OPENING]}"
    return bool(_ABOUT_TIME.search(text)) and not _ABOUT_THE_FUTURE.search(text)


def _words(warning: GivenWarning) -> frozenset[str]:
    return frozenset(_WORD.findall(_VARYING.sub(" ", warning.message).lower()))


def _are_alike(one: frozenset[str], other: frozenset[str]) -> bool:
    return len(one & other) >= _LEAST_SHARED_WORDS * len(one | other)
