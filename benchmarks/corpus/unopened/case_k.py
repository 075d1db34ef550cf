"""Follow a tethered balloon's height through two days of lidar scans, and sum up the haze at its level."""
import numpy as np
import xarray as xr


def load_scans(seed):
    rng = np.random.default_rng(seed)
    minute = np.arange(0, 1440, 10)
    bearing = np.arange(0, 360, 10)
    height = np.linspace(30, 1500, 50)
    haze = np.exp(-height / 600) * rng.lognormal(0, 0.3, (len(minute), len(bearing), len(height)))
    return xr.DataArray(haze, coords={"minute": minute, "bearing": bearing, "height": height}, name="haze")


def load_flight(scans, seed):
    rng = np.random.default_rng(seed)
    climb = 700 + 500 * np.sin(scans.minute / 230 + seed)
    return climb + rng.normal(0, 15, climb.size)


def main():
    for day in range(2):
        scans = load_scans(day)
        flight = load_flight(scans, day)
        background = scans.quantile(0.1, dim="bearing")
        excess = scans - background
        at_balloon = excess.interp(height=flight)
        by_bearing = at_balloon.mean("minute")
        worst = int(by_bearing.idxmax())
        print(f"day {day}: mean excess {float(by_bearing.mean()):.5f}, most at {worst} degrees")


if __name__ == "__main__":
    main()
