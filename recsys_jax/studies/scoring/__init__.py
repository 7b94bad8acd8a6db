"""Scoring next-item models, and training one to keep."""
