"""New cells into the space of a reference, onto its map, and under its labels."""
