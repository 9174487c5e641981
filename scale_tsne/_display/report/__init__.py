"""One offline page on a finished run."""
