"""What is stored for each unit: decisions, rewards, aliases, and the counts of them."""
