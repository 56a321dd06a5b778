"""Extras that NumPyro keeps under `contrib`."""
