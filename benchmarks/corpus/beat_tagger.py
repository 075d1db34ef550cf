"""Look for heartbeats in a night of ECG strips, and write their strength for each hour."""
import csv

import numpy as np
from tensorflow import keras

SAMPLES = 400


def record_strips(count):
    rng = np.random.default_rng(2)
    clock = np.arange(SAMPLES) / 100
    rates = rng.uniform(0.8, 2.0, (count, 1))
    strips = np.sin(2 * np.pi * rates * clock) ** 15 + rng.normal(0, 0.05, (count, SAMPLES))
    return strips[..., None].astype("float32")


def load_tagger():
    strip = keras.Input((SAMPLES, 1))
    features = keras.layers.Conv1D(12, 9, padding="same", activation="relu")(strip)
    features = keras.layers.Conv1D(12, 9, padding="same", activation="relu")(features)
    beat = keras.layers.TimeDistributed(keras.layers.Dense(1, activation="sigmoid"))(features)
    tagger = keras.Model(strip, beat)
    rng = np.random.default_rng(7)
    tagger.set_weights([rng.normal(0, 0.2, w.shape) for w in tagger.get_weights()])
    return tagger


def main():
    strips = record_strips(3000)
    tagger = load_tagger()
    chances = tagger.predict(strips, batch_size=25, verbose=0)[..., 0]
    strength = chances.mean(axis=1, dtype="float64")
    with open("strips.csv", "w", newline="") as file:
        csv.writer(file).writerows((hour, f"{part.mean():.4f}") for hour, part in enumerate(np.split(strength, 8)))
    print(f"{len(strips)} strips, mean strength {strength.mean():.4f}")


if __name__ == "__main__":
    main()
