from pathlib import Path

import pytest

from ipucli import api


@pytest.mark.parametrize("from_the_start", [True, False])
def test_tensorboard_reads_each_update_once_after_a_resume(fake_backend, from_the_start):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = {"checkpoint_output_dir": "run", "resume": True, "num_epochs": 3}
    options.update(ckpts_per_epoch=1, logs_per_epoch=2, validations_per_epoch=1)
    api.train("demo", **options, tensorboard=from_the_start)
    for epoch in (2, 3):  # As if the job had been killed before it saved them.
        Path(f"run/epoch_{epoch}.0.h5").unlink()
    records = api.train("demo", **options, tensorboard=True)["records"]
    events = EventAccumulator("run/tensorboard").Reload()
    assert [each.step for each in events.Scalars("train/loss")] == [*range(22, 133, 22)]
    scores = events.Scalars("validation/accuracy")
    assert [each.step for each in scores] == [44, 88, 132]
    assert scores[-1].value == pytest.approx(records[-1]["accuracy"])
