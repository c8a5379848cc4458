"""Complete jobs: predict, verify a dataset, convert a file, submit, and run a study."""
