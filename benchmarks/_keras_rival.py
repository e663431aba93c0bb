"""The small models, trained as the manual of Keras 3 shows. It prints a line as an epoch ends.

python _keras_rival.py MODEL MICRO_BATCH ACCUMULATION IMAGES
"""

from __future__ import annotations

import sys
from typing import Any

import keras
from _arrays import MOMENTUM, RATE, SHAPES, images_and_labels
from keras import layers, ops


def keras_model(name: str) -> keras.Model:
    def conv_norm(x: Any, width: int, stride: int = 1) -> Any:
        x = layers.Conv2D(width, 3, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    x = images = keras.Input(SHAPES[name])
    if name == "lenet5":
        x = layers.ZeroPadding2D(2)(x)
        for width in (6, 16):
            x = layers.MaxPooling2D()(layers.Conv2D(width, 5, activation="relu")(x))
        x = layers.Dense(84, "relu")(layers.Dense(120, "relu")(layers.Flatten()(x)))
    else:
        x = ops.relu(conv_norm(x, 16))
        for width, stride in ((16, 1), (32, 2), (64, 2)):
            branch = conv_norm(ops.relu(conv_norm(x, width, stride)), width)
            if stride == 2:
                x = ops.pad(x[:, ::2, ::2], [[0, 0], [0, 0], [0, 0], [0, width // 2]])
            x = ops.relu(x + branch)
        x = layers.GlobalAveragePooling2D()(x)
    return keras.Model(images, layers.Dense(10, "softmax")(x))


def train(name: str, micro: int, accumulation: int, size: int) -> None:
    every = accumulation if accumulation > 1 else None
    optimizer = keras.optimizers.SGD(RATE, MOMENTUM, gradient_accumulation_steps=every)
    model = keras_model(name)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    say = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: print(logs))
    model.fit(*images_and_labels(name, size), micro, 10**6, verbose=0, callbacks=[say])


if __name__ == "__main__":
    train(sys.argv[1], *map(int, sys.argv[2:]))
