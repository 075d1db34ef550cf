"""Screen an expression table for the genes that best tell treated samples from controls."""
import numpy as np
import pandas as pd

SAMPLES, GENES = 60, 9000


def read_expression():
    rng = np.random.default_rng(21)
    counts = rng.negative_binomial(5, 0.02, (SAMPLES, GENES))
    return pd.DataFrame(counts, columns=[f"G{number:05d}" for number in range(GENES)])


def normalise(table):
    per_million = table.div(table.sum(axis=1), axis=0) * 1e6
    return np.log2(per_million + 1)


def effect(levels, treated):
    return (levels[treated].mean() - levels[~treated].mean()) / levels.std()


def main():
    table = normalise(read_expression())
    treated = np.arange(SAMPLES) % 2 == 0
    effects = {}
    for gene in table.columns:
        levels = table[gene].to_numpy()
        effects[gene] = effect(levels, treated)
    hits = pd.Series(effects, name="effect").abs().nlargest(25).round(4)
    hits.to_csv("hits.csv")
    print(hits.head(3).to_string())


if __name__ == "__main__":
    main()
