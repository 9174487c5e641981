"""What an AnnData holds: its matrices and features, the records of results, and changes to it."""
