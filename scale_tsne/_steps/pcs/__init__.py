"""From raw counts to principal components."""
