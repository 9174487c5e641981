"""The steps of a study. `step.py` says what a step declares, and `plan.py` runs a list of them."""
