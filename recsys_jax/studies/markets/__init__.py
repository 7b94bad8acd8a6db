"""How alike markets are, and what one gains from another's data."""
