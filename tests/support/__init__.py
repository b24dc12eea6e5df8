"""Tables of test cases and the checks that run them. Nothing here imports pytest, so that tools can use it too."""
