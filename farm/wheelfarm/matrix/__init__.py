"""From matrix.yaml and its lock to jobs."""
