"""The exceptions that Ebbtide raises, under JAX's names where it has them."""

__all__ = [
    "CancelledError",
    "ConcretizationTypeError",
    "EbbtideRuntimeError",
    "JAXIndexError",
    "JAXTypeError",
    "JaxRuntimeError",
    "LimitError",
    "NonConcreteBooleanIndexError",
    "ShapeError",
    "TracerArrayConversionError",
    "TracerBoolConversionError",
    "TracerIntegerConversionError",
    "TypePromotionError",
    "UnexpectedTracerError",
]

JAXTypeError = TypeError
JAXIndexError = IndexError


class ShapeError(TypeError, ValueError):
    """Shapes do not match. JAX raises TypeError for some such faults and ValueError for others."""


class TypePromotionError(ValueError):
    """Element types were mixed while `jax_numpy_dtype_promotion` was "strict"."""


class LimitError(ValueError):
    """A stated limit on rank, element count, graph size or nesting was passed."""


class ConcretizationTypeError(TypeError):
    """Python needed the value of something that is known only when the program runs."""


class TracerArrayConversionError(ConcretizationTypeError):
    """A traced value was given to NumPy."""


class TracerBoolConversionError(ConcretizationTypeError):
    """A traced value was used as a Python condition."""


class TracerIntegerConversionError(ConcretizationTypeError):
    """A traced value was used as a Python index or size."""


class NonConcreteBooleanIndexError(IndexError):
    """A traced mask would give a result whose shape depends on data."""


class UnexpectedTracerError(TypeError):
    """A traced value was used, or still held, after its trace had closed."""


class EbbtideRuntimeError(RuntimeError):
    """A check failed while a program ran."""


class CancelledError(EbbtideRuntimeError):
    """The work was cancelled, or ran past its deadline."""


JaxRuntimeError = EbbtideRuntimeError
