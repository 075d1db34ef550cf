"""A side is stopped and continued between statements, while one of its threads forks."""

SCRIPT = """
import os, threading, time
BALLAST = b"x" * 200_000_000  # so that a fork takes longer than the pause
def fork():
    for _ in range(40):
        pid = os.fork()
        os._exit(0) if pid == 0 else os.waitpid(pid, 0)
thread = threading.Thread(target=fork)
thread.start()
"""


def test_a_process_that_is_born_during_a_pause_goes_on(verdiff):
    verdiff.write("job.py", SCRIPT + "time.sleep(0.001)\n" * 40 + "thread.join()\n")
    found = verdiff.compare("job.py", "--quick", "--timeout=20").only
    assert found["time"]["rounds"] >= 3
