"""The public Net and Trainer: they open any kind of file and wire the parts together."""
