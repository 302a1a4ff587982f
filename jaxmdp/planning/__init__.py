"""Planning beyond full sweeps: options, asynchronous backups and search."""
