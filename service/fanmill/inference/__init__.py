"""The statistics: e-values, confidence sequences and estimates that hold at every look."""
