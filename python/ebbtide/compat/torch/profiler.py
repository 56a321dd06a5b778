"""The profiler, which has torch's interface already."""

from ebbtide.profiler import ProfilerActivity, profile, record_function

__all__ = ["ProfilerActivity", "profile", "record_function"]
