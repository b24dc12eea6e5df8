"""Layers: shapes and maths, never a device. Each family has a file, and `registry` finds a type's class."""
