"""Open, prepare, embed, save: the one runner behind the commands and workflow files."""
