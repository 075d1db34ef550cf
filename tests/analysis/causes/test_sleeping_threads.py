"""A thread is a cause only if the program waits for it."""

import pytest

from orchestrator.environments.spec import known_pythons
from tests.driving import Verdiff, library_sides

LIBRARY = """
import hashlib, subprocess, time

def derive():
    hashlib.pbkdf2_hmac("sha256", b"a", b"b", 20_000)
    if {is_new}:
        hashlib.sha512(bytes(200_000_000))

def back_off():
    time.sleep(0.5 if {is_new} else 0.05)

def fetch():
    with subprocess.Popen(["sleep", "0.4" if {is_new} else "0.02"], stdout=subprocess.PIPE) as tool:
        tool.stdout.read()
"""

HEAD = "import os, threading, lib\nsource, sink = os.pipe()\n"

SCRIPTS = {
    "reading": """
threading.Thread(target=lambda: os.read(source, 1), daemon=True).start()
lib.derive()
""",
    "ended": """
def listen():
    for line in open(source):
        print(line)
def main():
    listener = threading.Thread(target=listen)
    listener.start()
    lib.derive()
    os.close(sink)
    listener.join()
main()
""",
    "polling": """
done = []
def listen():
    while not done:
        sorted(range(100))
def main():
    listener = threading.Thread(target=listen)
    listener.start()
    lib.derive()
    done.append(True)
    listener.join()
main()
""",
    "overlapped": """
import time
def nap():
    time.sleep(0.6)
def main():
    thread = threading.Thread(target=nap)
    thread.start()
    lib.back_off()
    thread.join()
    lib.back_off()
main()
""",
    "awaited": """
thread = threading.Thread(target=lib.fetch)
thread.start()
thread.join()
""",
    "beside_a_sleeper": """
def listen():
    os.read(source, 1)
threading.Thread(target=listen, daemon=True).start()
thread = threading.Thread(target=lib.back_off)
thread.start()
thread.join()
""",
    "ended_beside_a_sleeper": """
def listen():
    os.read(source, 1)
def main():
    threads = [threading.Thread(target=each) for each in (listen, back_off)]
    for thread in threads:
        thread.start()
    threads[1].join()
    os.close(sink)
def back_off():
    lib.back_off()
main()
""",
}


@pytest.fixture(scope="module", params=[known_pythons()[0], known_pythons()[-1]])
def cases(request, named_environment, tmp_path_factory):
    python = named_environment(f"six python={request.param}").executable
    old, new = (LIBRARY.format(is_new=each) for each in (False, True))
    sides = library_sides(tmp_path_factory, old, new, python)
    verdiff = Verdiff(tmp_path_factory.mktemp("work"))
    scripts = [verdiff.write(f"{name}.py", HEAD + text) for name, text in SCRIPTS.items()]
    yield verdiff.compare(*scripts, "--quick", "--budget=600", sides=sides).cases
    verdiff.end_processes()


@pytest.mark.parametrize("script", ["reading", "ended", "polling"])
def test_a_listener_is_not_blamed_for_native_work_beside_it(cases, script):
    causes = [cause["function"] for cause in cases[script]["causes"]]
    assert "sha512" in causes[0] or causes[0] == "lib.py:derive"
    assert not any("read" in cause or "listen" in cause for cause in causes)


@pytest.mark.parametrize("script", ["beside_a_sleeper", "ended_beside_a_sleeper"])
def test_a_listener_is_not_blamed_for_a_wait_for_another_thread(cases, script):
    found = cases[script]
    assert found["time"]["verdict"] == "slower"
    named = [(cause["function"], cause["caller"] or "") for cause in found["causes"]]
    assert not any("read" in cause.split(":") or "listen" in cause + by for cause, by in named)
    assert found["lines"]
    assert not any(line["function"] == "listen" and line["headlined"] for line in found["lines"])


def test_a_read_that_the_program_waits_for_is_blamed(cases):
    first = cases["awaited"]["causes"][0]
    assert "lib.py:fetch" in (first["function"], first["caller"])


def test_a_sleep_that_is_only_waited_for_less_is_not_called_faster(cases):
    verdicts = {
        (each["function"], each["time"]["verdict"]) for each in cases["overlapped"]["lines"]
    }
    assert ("main", "slower") in verdicts
    assert ("nap", "faster") not in verdicts
