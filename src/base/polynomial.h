/* The form of the approximations that scripts/fit_polynomials.py writes. */
#ifndef EBB_BASE_POLYNOMIAL_H
#define EBB_BASE_POLYNOMIAL_H

typedef struct {
    int count;
    double terms[40]; /* From the constant up. */
} ebb_coefficients;

typedef struct {
    ebb_coefficients f32, f64;
} ebb_polynomial;

#endif
