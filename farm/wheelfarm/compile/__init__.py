"""Compile steps, their cache and their executors."""
