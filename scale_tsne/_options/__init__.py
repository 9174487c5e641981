"""Every option, with its default and its check. All front ends build these models."""
