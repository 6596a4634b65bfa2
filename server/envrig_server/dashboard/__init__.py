"""The dashboard: pages about a store, whether or not its proxy is running."""
