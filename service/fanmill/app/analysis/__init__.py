"""The analyser, which folds settled outcomes into the evidence and stores what follows."""
