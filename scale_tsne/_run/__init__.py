"""One model of a job. The shell and workflow files fill it in, and one runner carries it out."""
