"""Studies of logs and models: a package for each command or pair, and here what they share."""
