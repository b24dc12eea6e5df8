"""Rows of the layer table for windows, normalisation, regions and recurrence."""
