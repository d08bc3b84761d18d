"""The recipes that come with wheelfarm, one folder for each package."""
