"""The methods of a study, on arrays and row blocks. None of them knows AnnData."""
