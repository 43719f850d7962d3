"""A fit that reads slowly, with no tf.data, for two minutes."""

import time

import keras
import numpy as np


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 1200

    def __getitem__(self, index):  # planted
        time.sleep(0.1)
        return np.ones((2, 1), np.float32), np.ones((2, 1), np.float32)


model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(Batches(), verbose=0)
