"""The command line: flags to configs, and one dispatcher."""
