"""Raw decisions and rewards: export, look-up, erasure and retention."""
