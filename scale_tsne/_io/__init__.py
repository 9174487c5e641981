"""From files to an AnnData, and back."""
