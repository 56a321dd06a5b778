"""Transforms that users register for constraints of their own."""

import gc
import weakref

from ebbtide.ppl.distributions import biject_to, constraints, transforms


def test_a_registered_class_serves_its_subclasses_and_can_be_collected():
    class Above(constraints.Constraint):
        low = 1.0

    class Higher(Above):
        low = 3.0

    biject_to.register(Above)(lambda c: transforms.AffineTransform(c.low, 1.0))
    assert biject_to(Higher())(2.0) == 5
    watched = weakref.ref(Above)
    del Above, Higher
    gc.collect()
    assert watched() is None
