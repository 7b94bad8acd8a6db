"""One module a study: a config and data in, tables out."""
