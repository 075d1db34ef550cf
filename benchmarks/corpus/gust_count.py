"""Go through the files that a row of weather masts has uploaded, and count the minutes with a rare gust."""
import pathlib
import tempfile

import numpy as np
import pandas as pd

MASTS = 6


def write_uploads(folder):
    rng = np.random.default_rng(11)
    for mast in range(MASTS):
        rows = [f"{second},{rng.gamma(4, 2):.4f},{rng.uniform(0, 360):.2f},north ridge mast {mast} upper boom\n" for second in range(3600)]
        (folder / f"mast{mast}.csv").write_text("second,speed,bearing,sensor\n" + "".join(rows))
    return sorted(folder.glob("*.csv"))


def gust_limit():
    history = np.random.default_rng(3).gamma(4, 2, 1_500_000)
    return np.quantile(history, 0.995)


def strongest_gust(path, minute):
    readings = pd.read_csv(path)
    speeds = readings["speed"].to_numpy()
    return speeds[60 * minute : 60 * minute + 60].max()


def main():
    limit = gust_limit()
    with tempfile.TemporaryDirectory() as folder:
        uploads = write_uploads(pathlib.Path(folder))
        warnings = dict.fromkeys((path.stem for path in uploads), 0)
        for poll in range(120):
            for path in uploads:
                if strongest_gust(path, poll % 60) > limit:
                    warnings[path.stem] += 1
    print(warnings)


if __name__ == "__main__":
    main()
