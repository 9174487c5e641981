"""From distances to the joint probabilities P."""
