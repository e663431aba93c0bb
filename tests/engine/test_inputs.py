import dataclasses

import numpy as np
import pytest

from ipucli.cluster.launch import Launch
from ipucli.datasets.catalogue import Scaling
from ipucli.engine import inputs, preprocessing
from ipucli.engine.stack import tf
from tests.engine.runs import noise, small_plan

BYTES = {"accelerator_side_preprocess": True, "eight_bit_transfer": True}


def micro_batches(plan, count, start=0):
    """Labels are the images' indices here, so they show the order."""
    images = noise(plan)._replace(labels=np.arange(plan.dataset.train_size))
    taken = list(inputs.training_input(plan, images, start, "float32").take(count))
    return np.array([x for x, _ in taken]), np.array([y for _, y in taken])


def test_each_pass_is_a_new_order_without_repeats():
    _, order = micro_batches(small_plan(train_size=22), 10)
    first, second = order.reshape(2, 20)
    assert len(set(first)) == len(set(second)) == 20
    assert first.tolist() != second.tolist()


def test_the_order_is_the_same_on_every_tensorflow():
    assert micro_batches(small_plan(), 1)[1].tolist() == [[30, 42, 64, 65]]


def test_without_shuffling_the_order_is_the_files():
    _, order = micro_batches(small_plan(train_size=9, shuffle=False), 4)
    assert order.ravel().tolist() == [*range(8), *range(8)]


@pytest.mark.parametrize("start", [2, 3, 4])
def test_a_run_can_start_at_any_update(start):
    plan = small_plan(train_size=25, gradient_accumulation_count=2)
    whole, _ = micro_batches(plan, 2 * start + 5)
    assert np.array_equal(micro_batches(plan, 5, start)[0], whole[2 * start :])


def test_a_global_batch_is_the_same_images_on_any_layout():
    plain, _ = micro_batches(small_plan(micro_batch_size=16, **BYTES), 2)
    plan = small_plan(micro_batch_size=2, num_replicas=4, gradient_accumulation_count=2, **BYTES)
    assert np.array_equal(micro_batches(plan, 16)[0].reshape(plain.shape), plain)

    second_of_two = dataclasses.replace(
        plan, launch=Launch(2, 1), batch=plan.batch._replace(instances=2)
    )
    its_share = plain.reshape(4, 2, 4, -1)[:, 1]
    assert np.array_equal(micro_batches(second_of_two, 8)[0].reshape(its_share.shape), its_share)


def test_augmentation_reaches_every_crop_and_its_mirror():
    image = np.arange(1, 6 * 6 + 1, dtype=np.uint8).reshape(6, 6, 1)
    choices = preprocessing.augmentation_choices(2)
    made = preprocessing.augment(
        tf.constant(np.stack([image] * choices)), tf.range(choices), 2
    ).numpy()
    padded = np.pad(image, [(2, 2), (2, 2), (0, 0)])
    crops = [padded[y : y + 6, x : x + 6] for y in range(5) for x in range(5)]
    expected = {crop.tobytes() for crop in crops} | {crop[:, ::-1].tobytes() for crop in crops}
    assert {each.tobytes() for each in made} == expected


def test_per_image_scaling_survives_a_flat_image():
    images = np.stack([np.arange(48).reshape(4, 4, 3), np.full((4, 4, 3), 7)]).astype(np.float32)
    varied, flat = preprocessing.normalise(tf.constant(images), Scaling.PER_IMAGE).numpy()
    np.testing.assert_allclose(varied, (images[0] - 23.5) / images[0].std(), rtol=1e-6)
    assert not flat.any()
