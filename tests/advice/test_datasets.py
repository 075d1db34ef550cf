import pytest

BATCH_ORDER = {
    "chained": """
        ds = (
            tf.data.Dataset.range(9)
            .map(lambda x: x + 1)  # found
            .shuffle(9)
            .batch(3)
        )
    """,
    "reassigned and renamed": """
        ds = tf.data.TextLineDataset("a.csv")
        ds = ds.map(lambda line: tf.io.decode_csv(line, [0, 0]))  # found
        if training:
            ds = ds.repeat()
        train = ds.prefetch(1)
        train = train.batch(3)
    """,
    "source not given": """
        def prepare(data):
            return data.map(scale).batch(3)  # found
    """,
    "through functions and attributes": """
        class Input:
            def __init__(self):
                self.ds = tf.data.Dataset.range(9)
                self.ds = self.ds.map(lambda x: x * 2)  # found
            def batches(self):
                return self.ds.batch(3)
    """,
    "batch first": """
        tf.data.Dataset.range(9).batch(3).map(lambda x: x + 1)
        tf.keras.utils.image_dataset_from_directory(".").map(lambda x, y: (x / 255, y))
    """,
    "name reused": """
        ds = tf.data.Dataset.range(9).map(lambda x: x + 1)
        ds = tf.data.Dataset.range(9)
        ds = ds.batch(3)
    """,
    "drops fields that may not batch": """
        import tensorflow_datasets as tfds
        ratings = tfds.load("movielens/100k-ratings", split="train")
        ratings.map(lambda x: x["user_id"]).batch(3)
        ratings.map(lambda x: x["user_rating"] / 5).batch(3)
    """,
    "separate branches": """
        ds = tf.data.Dataset.range(9)
        if a:
            ds = ds.map(lambda x: x + 1)
        else:
            ds = ds.batch(3)
    """,
    "cannot take a batch": """
        def decode(data):
            return tf.image.decode_jpeg(data)
        def prepare(x):
            return decode(x) / 255
        ds = tf.data.TFRecordDataset(files)
        ds.map(prepare).batch(3)
        ds.map(tf.io.read_file).batch(3)
        ds.map(load_image).batch(3)
        ds.map(lambda _: example).batch(3)
        layers = tf.keras.Sequential([tf.keras.layers.Resizing(8, 8)])
        ds.map(lambda x: layers(x)).batch(3)
        ds.map(lambda x: x + 1).padded_batch(3)
        ds.map(lambda x: x + 1).filter(keep).batch(3)
        ds.map(lambda x: x["data"]).map(decode).batch(3)
        ds.map(lambda x: tf.image.resize(x, (8, 8))).batch(3)
        ds.map(lambda x: tf.py_function(f, [x], tf.int32)).batch(3)
    """,
    "other maps": """
        import pandas as pd
        import tensorflow as tf
        from datasets import load_dataset
        frame = pd.read_csv("a.csv")
        frame["a"].map(str)
        list(map(str, xs))
        load_dataset("a").map(f).batch(3)
    """,
}

PARALLEL = {
    "serial": """
        from tensorflow.data import Dataset
        ds = Dataset.range(9)
        ds.map(lambda x: x + 1)  # found
        ds.map(f, num_parallel_calls=None)  # found
        ds.map(f, 4), ds.map(f, num_parallel_calls=-1), ds.map(f, **options)
        ds.map(lambda x, y: x)
        def fix_shape(x):
            x.set_shape([3])
            return x
        ds.map(fix_shape)
    """,
    "tfds": """
        import tensorflow_datasets as tfds
        (train, test), info = tfds.load("mnist", split=["train", "test"], with_info=True)
        train.map(f)  # found
        tfds.load("mnist")["train"].map(f)  # found
    """,
    "subclass": """
        class Artificial(tf.data.Dataset):
            pass
        Artificial().map(f)  # found
    """,
    "annotated": """
        def prepare(data: tf.data.Dataset):
            return data.map(f)  # found
    """,
    "other maps": """
        import multiprocessing
        import pandas as pd
        import tensorflow as tf
        dataset = pd.read_csv("a.csv")
        dataset["a"].map(f), dataset.a.map(f), multiprocessing.Pool().map(f, xs), map(f, xs)
        def clean(frame, pool, dataset):
            return frame.map(f), pool.map(f, xs), dataset.map(f)
    """,
}

CACHE = {
    "repeat": """
        def load(path):
            return tf.io.decode_png(tf.io.read_file(path))
        files = tf.data.Dataset.list_files("*.png")
        files.map(load).batch(3).repeat(5)  # found
        files.map(load).map(tf.image.random_flip_left_right).repeat()  # found
        files.map(load).cache().repeat()
        files.map(load).repeat(1)
        files.map(load).batch(3)
        files.map(lambda x: x + 1).repeat()
    """,
    "fit": """
        ds = tf.data.TFRecordDataset(files).map(lambda r: tf.io.parse_example(r, spec))  # found
        once = tf.data.TFRecordDataset(files).map(lambda r: tf.io.parse_example(r, spec))
        model.fit(ds.batch(3), epochs=5)
        model.fit(once, epochs=1)
    """,
    "epoch loop": """
        def make():
            return tf.data.Dataset.list_files("*").map(tf.io.read_file).batch(3)  # found
        def train(batches):
            for step, batch in enumerate(batches):
                pass
        ds = make()
        for epoch in range(5):
            train(ds)
    """,
    "costly Python": """
        import time
        import tensorflow as tf
        def slow(x):
            time.sleep(0.1)
            return x
        ds = tf.data.Dataset.range(9).map(lambda x: tf.py_function(slow, [x], tf.int64))  # found
        for epoch in range(5):
            for x in ds:
                pass
    """,
    "built anew each pass": """
        for pattern in patterns:
            for x in tf.data.Dataset.list_files(pattern).map(tf.io.read_file):
                pass
    """,
    "random": """
        def jiggle(image):
            return image + tf.random.normal(())
        def load(path):
            return jiggle(tf.io.decode_png(path))
        def shake(x):
            return x * np.random.rand()
        ds = tf.data.Dataset.range(9)
        ds.map(load).repeat()
        ds.map(jiggle).map(lambda x: tf.image.resize(x, (8, 8))).repeat()
        ds.map(lambda x: tf.numpy_function(shake, [x], tf.int64)).repeat()
        ds.map(lambda x: unknown(tf.io.decode_png(x))).repeat()
    """,
}


@pytest.mark.parametrize("source", BATCH_ORDER.values(), ids=BATCH_ORDER)
def test_map_before_batch(check, source):
    check("map-before-batch", source)


@pytest.mark.parametrize("source", PARALLEL.values(), ids=PARALLEL)
def test_map_not_parallel(check, source):
    check("map-not-parallel", source)


@pytest.mark.parametrize("source", CACHE.values(), ids=CACHE)
def test_missing_cache(check, source):
    check("missing-cache", source)


def test_the_fix_says_that_the_function_must_take_a_batch(check):
    (finding,) = check("map-before-batch", BATCH_ORDER["chained"])
    assert "batch dimension" in finding.fix
    assert finding.case == "data.BatchOrder"


def test_a_shared_helper_does_not_join_unrelated_pipelines(check):
    user = "import tensorflow as tf\nfrom lib import keep\nkeep(tf.data.Dataset.range(9).map(f))"
    others = {"lib.py": "def keep(ds):\n    return ds", "a.py": user, "b.py": user, "c.py": user}
    check("map-before-batch", "from lib import keep\nkeep(other).batch(3)", others)
