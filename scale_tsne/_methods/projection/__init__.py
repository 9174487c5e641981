"""New cells on a finished map, and how unlike the reference they are."""
