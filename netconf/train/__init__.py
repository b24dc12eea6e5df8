"""Training: updaters, rates, the step, evaluation, the loop, and what a run keeps on disk."""
