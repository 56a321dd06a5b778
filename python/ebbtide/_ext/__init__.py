"""The C library's functions. Loading the extension adds a submodule for each group of bindings."""

from ebbtide import _core as _core
