"""Sessions, which run executables and hold variables and queues."""
