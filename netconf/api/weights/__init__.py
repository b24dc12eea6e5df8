"""Finding weights of any format, and loading them into a net."""
