"""`wheelfarm use`: choosing a project's channel, and setting the project up for it."""
