"""Log files of any format, as JSON lines."""
