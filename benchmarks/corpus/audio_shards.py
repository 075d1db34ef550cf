"""Pack audio clips into a TFRecord file, then read them back as spectra and average them."""
import numpy as np
import tensorflow as tf

CLIPS, LENGTH = 1200, 2048


def write_clips(path):
    rng = np.random.default_rng(13)
    clock = np.arange(LENGTH) / 8000
    with tf.io.TFRecordWriter(path) as writer:
        for _ in range(CLIPS):
            clip = np.sin(2 * np.pi * rng.choice([220, 440, 880]) * clock) + rng.normal(0, 0.3, LENGTH)
            feature = tf.train.Feature(bytes_list=tf.train.BytesList(value=[clip.astype("float32").tobytes()]))
            writer.write(tf.train.Example(features=tf.train.Features(feature={"clip": feature})).SerializeToString())


def spectra(records):
    parsed = tf.io.parse_example(records, {"clip": tf.io.FixedLenFeature([], tf.string)})
    clips = tf.io.decode_raw(parsed["clip"], tf.float32)
    return tf.abs(tf.signal.stft(clips, frame_length=256, frame_step=64))


write_clips("clips.tfrecord")
batches = tf.data.TFRecordDataset("clips.tfrecord").batch(40).map(spectra).repeat(6).prefetch(2)
total, count = tf.zeros(129), 0
for batch in batches:
    total += tf.reduce_mean(batch, axis=[0, 1])
    count += 1
loudest = np.argsort(total.numpy())[::-1][:3]
print("loudest bands:", [(int(band), round(float(total[band]) / count, 2)) for band in loudest])
