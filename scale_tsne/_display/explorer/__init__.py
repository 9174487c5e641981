"""The map to explore: one page, which is saved as a file or framed in a notebook widget."""
