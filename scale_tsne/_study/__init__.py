"""An AnnData as the steps see it: its matrices, graphs and records, and which are current."""
