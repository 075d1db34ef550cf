"""A lock's text: one `name==version` a line, with its hashes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from orchestrator.errors import InputError

MAX_PACKAGES = 5000
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_VERSION = r"[0-9][A-Za-z0-9.!+_-]*"
_HASH = r"--hash=(sha(?:256|384|512):[0-9a-f]{64,128})"
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma|zst|egg)$", re.I)


@dataclass(frozen=True)
class Pin:
    name: str
    version: str = ""
    hashes: tuple[str, ...] = ()
    url: str = ""  # instead of a version; never published

    def __str__(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"


def is_plain(name: str, version: str) -> bool:
    """Whether an installer can take `name==version` for nothing else, such as a file's name."""
    return bool(
        re.fullmatch(_NAME, name)
        and re.fullmatch(_VERSION, version)
        and not _ARCHIVE.search(version)
    )


def read_lock(text: str, allow_urls: bool = False) -> list[Pin]:
    """Refuses anything else, since a lock may come from a stranger."""
    pins = []
    for line in text.replace("\r\n", "\n").replace("\\\n", " ").split("\n"):
        words = line.split()
        if not words or words[0].startswith("#"):
            continue
        hashes = [found[1] for word in words if (found := re.fullmatch(_HASH, word))]
        head = words[: len(words) - len(hashes)]
        name, _, version = " ".join(head).partition("==")
        if is_plain(name, version):
            pins.append(Pin(canonicalize_name(name), version, tuple(hashes)))
        elif allow_urls and head[1:2] == ["@"]:
            pins.append(Pin(canonicalize_name(head[0]), "", tuple(hashes), " ".join(head[2:])))
        else:
            raise InputError(
                f"The lock has a line that is not `name==version`: {line.strip()[:80]!r}.",
                "A lock may hold names, versions and hashes, but no options, URLs or paths.",
            )
    if len(pins) > MAX_PACKAGES:
        raise InputError(f"The lock has more than {MAX_PACKAGES} packages, which is the limit.")
    return pins


def write_lock(pins: Iterable[Pin]) -> str:
    return "".join(
        " \\\n    ".join([str(pin), *(f"--hash={digest}" for digest in sorted(pin.hashes))]) + "\n"
        for pin in sorted(pins, key=lambda pin: pin.name)
    )


def pins_of(versions: Mapping[str, str]) -> list[Pin]:
    """Leaves out a version that no index could have, such as a missing one."""
    return [Pin(name, version) for name, version in versions.items() if is_plain(name, version)]
