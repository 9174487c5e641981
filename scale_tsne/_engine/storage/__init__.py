"""What waits on disk: checkpoints, scratch folders, and files that take their place in one step."""
