"""Commands for the people who install wheels."""
