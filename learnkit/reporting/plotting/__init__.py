"""Draw the curves of runs, and the weights and samples of models, into a file or the terminal."""
