"""Checking that a wheel fits a torch build."""
