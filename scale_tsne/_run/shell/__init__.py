"""From flags to a job, and from its end to an exit status."""
