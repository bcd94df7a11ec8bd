"""The run folder: its files, lock, status and records. Nothing here imports PyTorch."""
