"""Model files: their format, and the checks made on opening one."""
