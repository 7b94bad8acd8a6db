"""Run folders, the resumable cell runner and saved models."""
