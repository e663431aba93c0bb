"""The devices that a run can compute on."""
