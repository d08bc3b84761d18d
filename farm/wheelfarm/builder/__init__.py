"""Taking a job from its source to the store."""
