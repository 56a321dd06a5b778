"""The two small libraries that come with JAX: `stax` for layers, and `optimizers`."""
