"""From a YAML file to a job, with the history of its attempts."""
