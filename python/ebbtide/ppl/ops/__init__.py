"""Array helpers that NumPyro keeps under `ops`."""
