"""The use cases: choose, reward, analyse, report, manage."""
