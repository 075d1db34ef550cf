"""Runs a command, and kills it and all its children when verdiff's process ends.

This works even if verdiff is killed by SIGKILL. verdiff holds the other end of this program's
standard input, and the operating system closes that end whatever happens.
"""

import os
import signal
import subprocess
import sys
import threading


def _end_with_parent(child: "subprocess.Popen[bytes]") -> None:
    os.read(0, 1)
    if sys.platform == "win32":
        subprocess.call(["taskkill", "/F", "/T", "/PID", str(child.pid)])
    else:
        os.killpg(os.getpid(), signal.SIGKILL)


def main() -> int:
    try:
        child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"error: cannot run {sys.argv[1]}: {error.strerror}", file=sys.stderr)
        return 127
    threading.Thread(target=_end_with_parent, args=(child,), daemon=True).start()
    status = child.wait()
    if status < 0:
        print(f"error: killed by {signal.Signals(-status).name}", file=sys.stderr)
        return 128 - status
    return status


if __name__ == "__main__":
    sys.exit(main())
