"""The parts of `envrig diagnose`: its evidence, its replays, and what it prints."""
