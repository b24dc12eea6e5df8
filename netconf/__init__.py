"""Train and run neural nets described in text."""
