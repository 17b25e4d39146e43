"""One parser for each format. Their errors name the place in the file; callers add its path."""
