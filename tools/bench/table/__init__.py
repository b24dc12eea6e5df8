"""The sections of tools/speed_table.py. Each is a function from `Options` to a `Report`."""
