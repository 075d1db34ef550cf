"""What the search for secrets costs, and how much ordinary source it takes for secrets.

python benchmarks/secret_scan.py [FOLDER...]
"""

import random
import string
import sys
import time
from pathlib import Path

from orchestrator.redaction.removal import SecretRemover
from orchestrator.sources.text import readable_texts
from orchestrator.sources.top_level import parse

_SIZES = (2**16, 2**18)  # characters


def _texts(size: int) -> dict[str, str]:
    letters = string.ascii_letters + string.digits
    ids = ("".join(random.choices(letters, k=24)) for _ in range(size // 44))
    units = {
        "a training log": "step 120 loss=0.4312 tokens=4096 key: conv2d_12/kernel\n",
        "one word": "a1B",
        "names without values": "password=",
        "open quotes": "token: '\\",
        "key headers": "-----BEGIN PRIVATE KEY-----",
        "addresses": "a://b:c",
    }
    texts = {name: unit * (size // len(unit)) for name, unit in units.items()}
    return texts | {
        "a new token on each line": "".join(f"got AIza{each}{each[:11]}\n" for each in ids)
    }


def growth() -> None:
    SecretRemover().text("imports-the-scanners-rules")
    for name in _texts(0):
        seconds = []
        for size in _SIZES:
            text, began = _texts(size)[name], time.process_time()
            SecretRemover().text(text)
            seconds.append(time.process_time() - began)
        print(f"{name}: {seconds[0]:.2f} s for 64 KB, {seconds[1]:.2f} s for 256 KB")


def false_alarms(folder: Path) -> None:
    lines = changed = broken = 0
    began = time.process_time()
    for source in readable_texts(sorted(folder.rglob("*.py"))):
        redacted = SecretRemover().source(source)
        lines += source.count("\n")
        broken += redacted != source and bool(parse(source)) and not parse(redacted)
        for was, now in zip(source.split("\n"), redacted.split("\n"), strict=True):
            if was != now:
                changed += 1
                print(f"  {was.strip()[:90]}  ->  {now.strip()[:90]}")
    print(
        f"{folder.name}: {changed} of {lines:,} lines changed, {broken} files no longer parse, "
        f"{time.process_time() - began:.1f} s"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        false_alarms(Path(argument))
    if not sys.argv[1:]:
        growth()
