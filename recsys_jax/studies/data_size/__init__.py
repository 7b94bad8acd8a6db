"""How much data a recommender needs, and for how long."""
