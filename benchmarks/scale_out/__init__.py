"""Trains through two proxies on a Ray cluster of three hosts, one of which is killed."""
