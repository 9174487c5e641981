"""A copy of the study in memory, with log-normalised values."""
