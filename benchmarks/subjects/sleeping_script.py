"""Half CPU time and half sleep at TF_REPEATS=10. At 15 it sleeps more, for a true ratio of 1.25."""

import os
import time

for _ in range(20):
    until = time.process_time() + 0.025
    while time.process_time() < until:
        pass
    time.sleep(0.0025 * int(os.environ.get("TF_REPEATS", "10")))
