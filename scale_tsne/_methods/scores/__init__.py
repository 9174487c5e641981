"""What can be believed of a finished map: its islands, the links between them, and its scores."""
