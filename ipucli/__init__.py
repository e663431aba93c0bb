"""Check, plan and train image classifiers for Graphcore IPUs.

`ipucli.api` is the public Python API. Every other module may change between releases.
"""

__version__ = "0.1.0"
