"""Look at runs and their models: inspect, plot, diagnose and report."""
