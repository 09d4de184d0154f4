"""stream-ctr beside its peers. Each benchmark is a module whose `run` returns a table."""
