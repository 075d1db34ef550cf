"""Smooth a classified satellite tile by majority vote, and tabulate its land cover."""
import numpy as np
from scipy import ndimage, stats

KINDS = ("water", "forest", "crops", "town")


def classify(size):
    rng = np.random.default_rng(17)
    bands = ndimage.gaussian_filter(rng.normal(size=(len(KINDS), size, size)), (0, 6, 6))
    return (bands + rng.normal(0, 0.02, bands.shape)).argmax(axis=0)


def majority(block):
    return stats.mode(block.ravel(), keepdims=False).mode


def coarsen(tile, side):
    rows, columns = (length // side for length in tile.shape)
    coarse = np.empty((rows, columns), dtype=tile.dtype)
    for row, column in np.ndindex(rows, columns):
        coarse[row, column] = majority(tile[row * side:(row + 1) * side, column * side:(column + 1) * side])
    return coarse


def main():
    coarse = coarsen(classify(480), side=4)
    np.save("cover.npy", coarse)
    for kind, cells in zip(KINDS, np.bincount(coarse.ravel())):
        print(f"{kind:7}{cells / coarse.size:6.1%}")


if __name__ == "__main__":
    main()
