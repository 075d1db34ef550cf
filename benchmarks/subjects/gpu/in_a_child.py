"""Leaves the GPU to a child process."""

import subprocess
import sys

program = "import cupy, time; cupy.zeros(8).get(); time.sleep(0.5)"
subprocess.run([sys.executable, "-c", program], check=True)
