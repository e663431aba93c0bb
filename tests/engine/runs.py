"""Small runs, driven below the command line."""

import numpy as np

from ipucli.checkpoints.file import State
from ipucli.cluster.group import ProcessGroup
from ipucli.datasets.samples import Images
from ipucli.engine.backends.host.backend import HostBackend
from ipucli.engine.compat import unconverted
from ipucli.engine.data.pipeline import training_input
from ipucli.models.initial_weights import initial_weights
from tests.helpers import plan_of

SMALL = {
    "model_name": "toy_model_bn",
    "precision": "32.32",
    "seed": 3,
    "train_size": 96,
    "validation_size": 21,
    "micro_batch_size": 4,
    "optimizer_params": {"momentum": 0.9},
    "lr_schedule_params": {"initial_learning_rate": 0.01},
}


def small_plan(**options):
    return plan_of(**{"backend": "cpu", **SMALL, **options})


def noise(plan, size=None):
    random, size = np.random.RandomState(1), size or plan.dataset.train_size
    pixels = random.randint(0, 256, (size, *plan.dataset.image_shape)).astype(np.uint8)
    return Images(pixels, np.arange(size) % plan.dataset.classes, size)


def first_state(plan):
    return State(initial_weights(plan.graph, plan.config.seed), {})


def host_trainer(plan, group=None, **options):
    backend = HostBackend(plan, group or ProcessGroup(), **options)
    return backend.trainer(plan.training, noise(plan))


def training_batches(plan, samples=None, start=0):
    """Images, and their targets times their weights."""
    batches = training_input(plan, plan.training, samples or noise(plan), start, "float32")
    return batches.map(unconverted(lambda images, t: (images, t[:, :-1] * t[:, -1:])))


def train_on_host(plan, start, stop, state=None, **options):
    """The state after update `stop`, and each update's loss."""
    trainer, losses = host_trainer(plan, **options), []
    trainer.load(state or first_state(plan))
    trainer.train(start, stop, lambda execution: losses.extend(execution.losses) or True)
    return trainer.state(), losses


def assert_close(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], tolerance, tolerance, err_msg=name)
