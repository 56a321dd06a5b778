"""What JAX keeps in `jax.experimental`."""

from ebbtide._engine.config import disable_x64, enable_x64
from ebbtide._engine.pickle_paths import publish as _publish
from ebbtide._transforms.callbacks import io_callback

__all__ = ["disable_x64", "enable_x64", "io_callback"]


_publish(__name__)
