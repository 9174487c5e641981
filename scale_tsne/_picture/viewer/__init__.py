"""The map to explore: one Bokeh page, which is saved as a file or framed in a notebook widget."""
