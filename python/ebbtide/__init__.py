"""Ebbtide: trace, differentiate and compile many numerical models in flat memory."""
