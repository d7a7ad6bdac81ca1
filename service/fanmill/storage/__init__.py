"""SQL, the only source of truth, and what Redis adds to it."""
