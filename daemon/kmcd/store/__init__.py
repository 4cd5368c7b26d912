"""What the daemon knows for a fact, in RocksDB. Everything else is derived from it."""
