"""Run a trained model on raw examples, for its predictions or its metrics."""
