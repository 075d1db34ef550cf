"""Fit a model of daily heat demand for each district of a heating network, and report its error on held-out days."""
import json

import numpy as np
from tensorflow import keras

DISTRICTS = {"harbour": 0.05, "old town": 0.15, "campus": 0.10, "hillside": 0.25}  # the noise of each one's meters


def read_days(number, noise):
    rng = np.random.default_rng(40 + number)
    weather = rng.normal(size=(900, 5))
    chill = np.maximum(0, 0.5 - weather[:, 0])
    demand = chill * (1 + 0.3 * weather[:, 1]) + weather[:, 2:] @ rng.uniform(-0.4, 0.4, 3)
    demand += rng.normal(0, noise, len(demand))
    return weather.astype("float32"), demand[:, None].astype("float32")


def make_model():
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(24, activation="tanh"), keras.layers.Dense(1)])
    rng = np.random.default_rng(3)
    model.set_weights([rng.normal(0, 0.3, w.shape) for w in model.get_weights()])
    model.compile(optimizer=keras.optimizers.SGD(0.03, momentum=0.8), loss="mse")
    return model


def main():
    stopping = keras.callbacks.EarlyStopping(patience=3, min_delta=0.005, restore_best_weights=True)
    errors = {}
    for number, (district, noise) in enumerate(DISTRICTS.items()):
        weather, demand = read_days(number, noise)
        model = make_model()
        model.fit(weather[:750], demand[:750], validation_split=0.2, epochs=40, batch_size=50, shuffle=False, callbacks=[stopping], verbose=0)
        forecast = np.asarray(model(weather[750:]))
        errors[district] = round(float(np.abs(forecast - demand[750:]).mean()), 3)
        print(f"{district}: mean error {errors[district]:.3f} MWh")
    with open("errors.json", "w") as file:
        json.dump(errors, file, indent=2)


if __name__ == "__main__":
    main()
