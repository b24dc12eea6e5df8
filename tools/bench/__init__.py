"""Timing a job's training step beside PyTorch. `comparison.compare` is the way in."""
