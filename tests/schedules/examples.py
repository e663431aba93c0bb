"""Parameters for every built-in schedule, for a run of 12 updates in epochs of 4."""

_START = {"initial_learning_rate": 0.05}
_DECAY = {**_START, "epochs_to_total_decay": 3}
_WARM = {"lr": 0.2, "warmup_steps": 2, "min_lr": 0.01}
EXAMPLES = {
    "const": _START,
    "cosine": _DECAY,
    "polynomial": {**_DECAY, "end_learning_rate_ratio": 0.1, "power": 2},
    "stepped": {"boundaries": [0.5, 2], "values": [0.2, 0.1, 0.05]},
    "WarmupPolicy": _WARM,
    "WarmupHoldPolicy": {**_WARM, "hold_ratio": 0.25},
    "WarmupAnnealing": _WARM,
    "SquareAnnealing": _WARM,
    "SquareRootAnnealing": _WARM,
    "InverseSquareRootAnnealing": _WARM,
    "CosineAnnealing": {**_WARM, "constant_steps": 2},
    "NoamAnnealing": {**_WARM, "d_model": 4},
    "PolynomialDecayAnnealing": {**_WARM, "power": 2},
    "PolynomialHoldDecayAnnealing": {**_WARM, "hold_steps": 3},
    "StepLR": {"lr": 0.2, "step_size": 5, "gamma": 0.5},
    "ExponentialLR": {"lr": 0.2, "gamma": 0.8},
    "CyclicLR": {"max_lr": 0.2, "step_size_up": 3, "cycle_momentum": False},
    "ReduceLROnPlateau": {"lr": 0.2},
}
