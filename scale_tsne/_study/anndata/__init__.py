"""AnnData in all its forms: in memory, backed, lazy, a view or a MuData."""
