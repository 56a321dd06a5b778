"""Stationary Gaussian processes as weighted sums of sines: the Hilbert space approximation."""
