"""The steps of a study, one to a file. `step.py` says what a step is, and runs a list of them."""
