"""Reads every byte that a run publishes, and runs its standalone code."""

import base64
import html
import os
import re
import subprocess
import zipfile
import zlib
from contextlib import suppress
from urllib.parse import unquote_to_bytes

RENDERED = ("report.html", "summary.md", "summary.json", "comparisons.csv", "samples.csv")


def published_files(folder):
    """Returns the renderings, the profile exports and all that the bundle holds, by name."""
    paths = [*(folder / name for name in RENDERED), *folder.glob("profiles/*")]
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    with zipfile.ZipFile(folder / "bundle.zip") as bundle:
        return files | {f"bundle/{name}": bundle.read(name) for name in bundle.namelist()}


def readings(data):
    """Yields the bytes as they are, without their escapes, and with each Base64 run unpacked."""
    yield data
    yield unquote_to_bytes(html.unescape(data.decode(errors="replace")))
    yield re.sub(
        rb"\\+u00([0-7][0-9a-f])|\\", lambda m: bytes.fromhex((m[1] or b"").decode()), data
    )
    for run in re.findall(rb"[A-Za-z0-9+/]{16,}", data):
        blob = base64.b64decode(run[: len(run) - (len(run) % 4 == 1)] + b"==")
        yield blob
        for window in (47, -15):  # zlib or gzip, and bare deflate
            with suppress(zlib.error):
                yield zlib.decompress(blob, window)


def publishing(folder, *words):
    """Returns, for each of the words that is published in any case, the files that hold it."""
    found = {}
    for name, data in published_files(folder).items():
        content = b"\n".join([name.encode(), *readings(data)]).lower()
        for word in words:
            if word.lower().encode() in content:
                found.setdefault(word, set()).add(name)
    return found


def run_reproducer(summary, folder, python, **variables):
    """Saves the code that a summary.md prints in `folder`, and runs its command there."""
    printed = summary.partition("In each environment, run:")[2]
    for path, text in re.findall(r"(?s)`([^`\n]+)`:\n\n```python\n(.*?)```", printed):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    command = re.search(r"```sh\n(.*)", printed)[1]
    variables["PATH"] = os.path.dirname(python) + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
