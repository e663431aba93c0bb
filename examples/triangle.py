"""A schedule of your own.

ipucli schedule-plot --plugin examples/triangle.py --config demo \\
    --lr-schedule triangle --lr-schedule-params '{lr: 0.05}' --lr-warmup-params null
"""

from ipucli import api


def triangle(update: int, run: api.Horizon, lr: float, peak_at: float = 0.3) -> float:
    """Straight up to `lr`, which it reaches at that share of the run, then straight down."""
    done = (update + 0.5) / run.total_updates
    return lr * min(done / peak_at, (1 - done) / (1 - peak_at))


api.register_scheduler("triangle", triangle)
