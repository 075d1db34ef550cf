"""Measure a part-of-speech tagger on padded sentences, one genre at a time."""
import numpy as np
from tensorflow import keras

WORDS, TAGS, LONGEST = 500, 9, 30
GENRES = {"headlines": 6, "e-mail": 14, "contracts": 26}


def sentences(rng, usual_length):
    words = rng.integers(1, WORDS, (1500, LONGEST))
    lengths = rng.poisson(usual_length, (1500, 1)).clip(1, LONGEST)
    words[np.arange(LONGEST) >= lengths] = 0
    return words, np.where(words > 0, 1 + words % (TAGS - 1), 0)


def tagger(rng):
    model = keras.Sequential([
        keras.Input((LONGEST,), dtype="int32"),
        keras.layers.Embedding(WORDS, TAGS, mask_zero=True),
        keras.layers.Dense(TAGS, activation="softmax"),
    ])
    vectors = np.eye(TAGS)[1 + np.arange(WORDS) % (TAGS - 1)] + rng.normal(0, 0.35, (WORDS, TAGS))
    model.set_weights([vectors, 4 * np.eye(TAGS), np.zeros(TAGS)])
    model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def main():
    rng = np.random.default_rng(3)
    model = tagger(rng)
    for genre, usual_length in GENRES.items():
        words, tags = sentences(rng, usual_length)
        loss, accuracy = model.evaluate(words, tags, batch_size=50, verbose=0)
        print(f"{genre:10} loss {loss:.3f}  accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
