"""Writing a kernel in Python, and turning it into machine code."""
