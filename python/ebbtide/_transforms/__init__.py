"""Function transformations. The work is done in C, on the flat closures that these modules make."""
