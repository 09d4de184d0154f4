"""One self-contained HTML page about a stored model."""
