"""What the features of a matrix are, and what kind of values it holds."""
