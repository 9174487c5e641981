"""Which slot of an AnnData to read, which to write, and the records in uns."""
