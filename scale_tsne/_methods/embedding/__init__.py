"""The stages in order, on arrays and row blocks. Every front end ends up here."""
