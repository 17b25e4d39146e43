"""Users' files, in and out. A parser's errors name the place in the file; callers add its path."""
