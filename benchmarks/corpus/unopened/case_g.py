"""Train one network to estimate both the rent of a flat and the days it stays on the market."""
import json

import keras
import numpy as np

FEATURES = 10


def gather_listings(count, seed):
    rng = np.random.default_rng(seed)
    flats = rng.normal(size=(count, FEATURES)).astype("float32")
    rent = 1.2 + 0.4 * flats[:, :1] + 0.2 * flats[:, 1:2] + rng.normal(0, 0.05, (count, 1))
    days = 0.5 - 0.3 * flats[:, 2:3] + 0.1 * flats[:, 3:4] + rng.exponential(0.2, (count, 1))
    return flats, rent.astype("float32"), days.astype("float32")


def build_estimator():
    flat = keras.Input((FEATURES,), name="flat")
    shared = keras.layers.Dense(24, activation="relu")(flat)
    rent = keras.layers.Dense(1, name="rent")(shared)
    days = keras.layers.Dense(1, name="days")(shared)
    estimator = keras.Model(flat, [rent, days])
    rng = np.random.default_rng(5)
    estimator.set_weights([rng.normal(0, 0.2, w.shape) for w in estimator.get_weights()])
    estimator.compile(keras.optimizers.Adam(0.01), loss={"rent": "mse", "days": "mae"})
    return estimator


def main():
    flats, rent, days = gather_listings(4000, seed=1)
    estimator = build_estimator()
    estimator.fit(flats, {"rent": rent, "days": days}, batch_size=50, epochs=6, shuffle=False, verbose=0)
    flats, rent, days = gather_listings(500, seed=2)
    rent_guess, days_guess = estimator.predict(flats, batch_size=500, verbose=0)
    errors = {"rent": np.abs(rent_guess - rent).mean(), "days": np.abs(days_guess - days).mean()}
    print(json.dumps({name: round(float(error), 3) for name, error in errors.items()}))


if __name__ == "__main__":
    main()
