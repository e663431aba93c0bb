"""The same models, trained as the manuals of Keras 3 and PyTorch show.

    python _rivals.py keras|torch MODEL MICRO_BATCH ACCUMULATION IMAGES EPOCHS

Each prints a line as an epoch ends. Their images are already normalised and in memory, and are
only shuffled, which is less work than ipucli's input pipeline does.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

SHAPES = {"lenet5": (28, 28, 1), "cifar_resnet8": (32, 32, 3)}
RATE, MOMENTUM = 0.01, 0.9


def keras_model(name: str) -> Any:
    import keras
    from keras import layers, ops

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


def with_keras(name: str, images: Any, labels: Any, micro: int, every: int, epochs: int) -> None:
    import keras

    accumulation = every if every > 1 else None
    optimizer = keras.optimizers.SGD(RATE, MOMENTUM, gradient_accumulation_steps=accumulation)
    model = keras_model(name)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    say = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: print(logs, flush=True))
    model.fit(images, labels, micro, epochs, verbose=0, callbacks=[say])


def torch_model(name: str) -> Any:
    from torch import nn

    def conv_norm(before: int, width: int, stride: int = 1) -> list[Any]:
        return [nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)]

    class Block(nn.Module):
        def __init__(self, width: int, stride: int) -> None:
            super().__init__()
            first = conv_norm(width // stride, width, stride)
            self.branch = nn.Sequential(*first, nn.ReLU(True), *conv_norm(width, width))
            self.stride = stride

        def forward(self, x: Any) -> Any:
            shortcut = x
            if self.stride == 2:
                shortcut = nn.functional.pad(x[:, :, ::2, ::2], [0, 0, 0, 0, 0, x.shape[1]])
            return (self.branch(x) + shortcut).relu_()

    if name == "lenet5":
        return nn.Sequential(
            nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(True), nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(),
            nn.Linear(400, 120), nn.ReLU(True), nn.Linear(120, 84), nn.ReLU(True),
            nn.Linear(84, 10),
        )  # fmt: skip
    return nn.Sequential(
        *conv_norm(3, 16), nn.ReLU(True), Block(16, 1), Block(32, 2), Block(64, 2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10),
    )  # fmt: skip


def with_torch(name: str, images: Any, labels: Any, micro: int, every: int, epochs: int) -> None:
    import torch

    model = torch_model(name).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
    images, labels = torch.from_numpy(images), torch.from_numpy(labels)
    for _ in range(epochs):
        total = right = 0
        for step, rows in enumerate(torch.randperm(len(labels)).split(micro), 1):
            logits = model(images[rows].permute(0, 3, 1, 2))  # In memory, channels stay last.
            loss = torch.nn.functional.cross_entropy(logits, labels[rows])
            (loss / every).backward()
            if step % every == 0:
                optimizer.step()
                optimizer.zero_grad()
            total, right = total + loss.detach(), right + (logits.argmax(1) == labels[rows]).sum()
        print(float(total), int(right), flush=True)


if __name__ == "__main__":
    rival, name, *numbers = sys.argv[1:]
    micro, accumulation, size, epochs = map(int, numbers)
    random = np.random.default_rng(0)
    data = random.standard_normal((size, *SHAPES[name]), np.float32), random.integers(0, 10, size)
    {"keras": with_keras, "torch": with_torch}[rival](name, *data, micro, accumulation, epochs)
