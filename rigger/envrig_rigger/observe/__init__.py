"""Observe: keeps what happened in episodes as traces, and reads them."""
