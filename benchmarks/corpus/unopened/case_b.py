"""Roll a year of till receipts up by shop and month, and write the table for the accountants."""
import logging
import time

import numpy as np
import pandas as pd

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")


def receipts(count):
    rng = np.random.default_rng(19)
    return pd.DataFrame({
        "when": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 365 * 24, count), unit="h"),
        "shop": rng.integers(0, 300, count),
        "total": rng.gamma(2, 14, count).round(2),
    })


def best_week(shop):
    daily = shop.set_index("when")["total"].sort_index().resample("D").sum()
    return daily.rolling(7).sum().max()


def main():
    began = time.perf_counter()
    sales = receipts(400_000)
    logging.info("read %d receipts", len(sales))
    table = sales.pivot_table("total", index="shop", columns=sales["when"].dt.month, aggfunc="sum")
    table["best week"] = [best_week(shop) for _, shop in sales.groupby("shop")]
    table.round(2).to_csv("rollup.csv")
    print(table["best week"].describe().round(2).to_string())
    print(f"done in {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
