"""The command line and its workflow files."""
