"""A functional Keras model, with a further loss and a metric that the run logs by name.

ipucli train --plugin examples/keras_model.py --config demo --model-name separable
"""

from ipucli import api


def separable(image_shape: tuple, classes: int):
    keras = api.keras()  # The Keras 2 that ipucli uses, on either stack.
    layers, images = keras.layers, keras.Input(image_shape)
    x = layers.Conv2D(16, 3, 2, activation="relu", kernel_initializer="he_normal")(images)
    x = layers.SeparableConv2D(32, 3, 2, name="middle")(x)
    x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    x = layers.Dense(classes, kernel_regularizer=keras.regularizers.l2(1e-4))(layers.Flatten()(x))
    return keras.Model(images, layers.Softmax()(x))


def overconfidence(labels, probabilities):
    return 0.01 * probabilities**2


def confidence(labels, probabilities):
    return api.keras().backend.max(probabilities, axis=-1)


api.register_model(
    "separable",
    separable,
    losses={"overconfidence": overconfidence},
    metrics={"confidence": confidence},
)
