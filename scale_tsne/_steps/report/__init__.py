"""What the report says of a study. `_display/report` holds the page itself."""
