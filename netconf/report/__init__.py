"""What a run shows: the terminal and TensorBoard."""
