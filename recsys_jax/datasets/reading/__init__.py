"""From the cells of a table, whatever its format, to prepared sessions or ratings."""
