"""The papers' claims, as plain data with a pure test each, and the answers that results give."""
