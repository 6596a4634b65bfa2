"""A proxy's HTTP endpoints. Each translates its protocol into calls of `service.episodes`."""
