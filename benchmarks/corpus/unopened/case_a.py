"""Learn listeners' and songs' vectors from a week of plays."""
import numpy as np
import tensorflow as tf

LISTENERS, SONGS, WIDTH = 80_000, 40_000, 32


class Ranker(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.listeners = tf.keras.layers.Embedding(LISTENERS, WIDTH)
        self.songs = tf.keras.layers.Embedding(SONGS, WIDTH)

    def call(self, plays):
        taste = self.listeners(plays[:, 0]) * self.songs(plays[:, 1])
        return tf.reduce_sum(taste, axis=1, keepdims=True)


def week_of_plays(count):
    rng = np.random.default_rng(4)
    plays = np.stack([rng.integers(LISTENERS, size=count), rng.zipf(1.3, count) % SONGS], axis=1)
    finished = (plays.sum(axis=1, keepdims=True) % 3 > 0).astype("float32")
    return plays.astype("int32"), finished


def main():
    tf.keras.utils.set_random_seed(1)
    plays, finished = week_of_plays(16_000)
    ranker = Ranker()
    ranker.compile(tf.keras.optimizers.Adagrad(0.05), tf.keras.losses.BinaryCrossentropy(from_logits=True))
    ranker.fit(plays[:14_080], finished[:14_080], batch_size=128, epochs=3, verbose=0)
    loss = ranker.evaluate(plays[14_080:], finished[14_080:], batch_size=512, verbose=0)
    print(f"held-out loss: {loss:.2f}")


if __name__ == "__main__":
    main()
