"""The IPU back end, for Poplar SDK 3.1 to 3.4. It has not run on hardware: see docs/ipu.md."""
