"""Simulate federated averaging: in each round, every clinic refines the shared model on its own records."""
import gc

import numpy as np
from tensorflow import keras

MARKERS = 600


def clinic_records(clinic):
    rng = np.random.default_rng(clinic)
    markers = rng.normal(size=(64, MARKERS)).astype("float32")
    return markers, (markers[:, :20].sum(axis=1) > 0).astype("float32")


def new_model():
    markers = keras.Input((MARKERS,))
    hidden = keras.layers.Dense(1200, activation="relu")(markers)
    hidden = keras.layers.Dense(1200, activation="relu")(hidden)
    return keras.Model(markers, keras.layers.Dense(1, activation="sigmoid")(hidden))


def refine(weights, clinic):
    model = new_model()
    model.set_weights(weights)
    model.compile(keras.optimizers.SGD(0.02, momentum=0.9), "binary_crossentropy")
    history = model.fit(*clinic_records(clinic), batch_size=32, shuffle=False, verbose=0)
    return model.get_weights(), history.history["loss"][0]


def main():
    rng = np.random.default_rng(40)
    shared = [rng.normal(0, 0.03, w.shape).astype("float32") for w in new_model().get_weights()]
    for number in range(7):
        updates, losses = zip(*(refine(shared, clinic) for clinic in range(2)))
        shared = [np.mean(layers, axis=0) for layers in zip(*updates)]
        print(f"round {number}: loss {np.mean(losses):.3f}")
        keras.backend.clear_session()
        gc.collect()


if __name__ == "__main__":
    main()
