"""Check, plan and train image classifiers for Graphcore IPUs.

`ipucli.api` is the public Python API. Every other module may change between releases.
"""

import os

__version__ = "0.1.0"

# These libraries otherwise report to their makers, and each reads its switch as it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
