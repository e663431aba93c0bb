"""What the rivals' small models train on.

The images are already normalised and in memory, and are only shuffled, which is less work than
ipucli's input pipeline does.
"""

from __future__ import annotations

import numpy as np

SHAPES = {"lenet5": (28, 28, 1), "cifar_resnet8": (32, 32, 3)}
RATE, MOMENTUM = 0.01, 0.9


def images_and_labels(model: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.standard_normal((size, *SHAPES[model]), np.float32), random.integers(0, 10, size)
