"""What ``learnkit sweep`` does: train a config under many settings, or on many folds, and rank the results."""
