"""From points to pixels."""
