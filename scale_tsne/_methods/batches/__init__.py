"""Batch effects: Harmony for a study, Symphony for later cells, and how well a correction did."""
