"""Overrides of the plain form, each faster on one kind of device."""
