"""Check a two-headed weather model against each station's readings, and save the scorecard."""
import json

import keras
import numpy as np


def restore_model():
    readings = keras.Input((10,))
    shared = keras.layers.Dense(24, activation="tanh")(readings)
    wind = keras.layers.Dense(1, name="wind")(shared)
    rain = keras.layers.Dense(1, name="rain")(shared)
    model = keras.Model(readings, [wind, rain])
    rng = np.random.default_rng(3)
    model.set_weights([rng.normal(0, 0.4, w.shape) for w in model.get_weights()])
    model.compile(
        loss={"wind": "mse", "rain": "mse"},
        metrics={"wind": ["mae"], "rain": ["mae"]},
    )
    return model


def station(number):
    rng = np.random.default_rng(number)
    readings = rng.normal(size=(4000, 10)).astype("float32")
    observed = {"wind": 12 + 3 * readings[:, :1], "rain": np.abs(readings[:, 1:2])}
    return readings, observed


def main():
    model = restore_model()
    scorecard = {}
    for number in range(6):
        readings, observed = station(number)
        scores = model.evaluate(readings, observed, batch_size=64, verbose=0, return_dict=True)
        scorecard[f"station {number}"] = {name: round(scores[f"{name}_mae"], 3) for name in observed}
    with open("scorecard.json", "w") as file:
        json.dump(scorecard, file, indent=1)
    print("stations checked:", len(scorecard))


if __name__ == "__main__":
    main()
