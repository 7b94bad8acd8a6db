"""The parts of the studies `similarity` and `transfer`."""
