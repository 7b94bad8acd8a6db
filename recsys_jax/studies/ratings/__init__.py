"""Paper B's studies, and training a rating model to keep."""
