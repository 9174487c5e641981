"""One stream of progress events, and the displays that show it."""
