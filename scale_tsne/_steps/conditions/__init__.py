"""What differs between the conditions of a study: its genes, and the shares of its groups."""
