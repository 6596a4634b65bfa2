"""The steering file: the operator's word on what is drawn, for proxies and riggers alike."""
