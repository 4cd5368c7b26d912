"""HTTP: the daemon's server, and the client that the commands use."""
