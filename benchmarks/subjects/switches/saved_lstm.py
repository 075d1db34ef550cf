"""Builds layers from the settings that Keras 2 saved for them."""

import keras
import numpy as np

ones = {"kernel_initializer": "ones", "recurrent_initializer": "ones"}
lstm = keras.layers.LSTM.from_config({"units": 3, "time_major": False, **ones})
depthwise = {"kernel_size": 2, "groups": 1, "depthwise_initializer": "ones"}
convolution = keras.layers.DepthwiseConv2D.from_config(depthwise)
series = np.linspace(0, 1, 24, dtype="float32").reshape(2, 4, 3)
print(lstm(series).numpy().sum(), convolution(series[None]).numpy().sum())
