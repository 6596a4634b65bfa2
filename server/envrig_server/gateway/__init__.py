"""The doors on a proxy's HTTP address. Each is a thin translation onto `service.episodes`."""
