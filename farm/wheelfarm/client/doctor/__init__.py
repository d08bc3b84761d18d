"""`wheelfarm doctor`: what is wrong with another interpreter's torch extensions, and how to mend it."""
