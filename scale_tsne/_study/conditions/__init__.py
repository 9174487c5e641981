"""The samples of a study, and which of them can be compared."""
