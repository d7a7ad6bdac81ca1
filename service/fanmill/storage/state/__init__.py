"""What is stored once for each experiment: its definition, evidence, events and schedule."""
