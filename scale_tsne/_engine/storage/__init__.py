"""What waits on disk: checkpoints, scratch folders, and files put in place in one step."""
