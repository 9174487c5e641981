"""New cells into the space of a reference."""
