"""Figures, terminal tables and HTML, made from a study's result alone."""
