"""The checks. Each module's functions yield findings."""
