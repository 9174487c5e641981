"""The steps that a job runs on request. Each file here gets flags and a workflow key."""
