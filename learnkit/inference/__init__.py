"""Use a trained model on raw examples: predict, evaluate, export, and offer it to scikit-learn."""
