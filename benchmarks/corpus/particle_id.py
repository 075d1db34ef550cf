"""Train a classifier that tells muons from pions, and report its AUC."""
import numpy as np
from tensorflow import keras


def simulate(tracks):
    rng = np.random.default_rng(12)
    features = rng.normal(size=(tracks, 6)).astype("float32")
    is_muon = features[:, 0] * features[:, 1] + features[:, 2] > 0
    return features, is_muon.astype("float32")


def classifier(depth=6, width=128):
    model = keras.Sequential([keras.Input((6,))])
    for _ in range(depth):
        model.add(keras.layers.Dense(width, activation="relu"))
        model.add(keras.layers.Dropout(0.1))
    model.add(keras.layers.Dense(1, activation="sigmoid"))
    model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return model


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    features, is_muon = simulate(40_000)
    history = classifier().fit(features, is_muon, batch_size=500, epochs=3, verbose=0)
    print(f"AUC: {history.history['auc'][-1]:.1f}")
