#include "special/analytic.h"

#include <complex.h>

#include "ebbtide/special.h"
#include "special/elementwise.h"
#include "special/faddeeva.h"

static bool is_real(ebb_graph *g, ebb_val z) {
    return !ebb_is_complex(ebb_dtype_of(g, z));
}

/* The derivative of z^-power, of this order. */
static double complex inverse_power(double complex z, int power, int order) {
    double complex inverse = 1 / z, value = 1;
    for (int k = 0; k < power + order; k++)
        value *= k < power ? inverse : -k * inverse;
    return value;
}

static double complex logarithm(double complex z, int order) {
    return order ? inverse_power(z, 1, order - 1) : clog(z);
}

/* A derivative of log gamma, by its recurrence as far as Stirling's series holds. */
static double complex by_stirling(double complex z, int order) {
    static const double terms[] = {1. / 12,   -1. / 360,      1. / 1260, -1. / 1680,
                                   1. / 1188, -691. / 360360, 1. / 156};
    double complex sum = 0;
    double far = 14 + 2 * order;
    while (creal(z) < far && fabs(cimag(z)) < far) {
        sum -= logarithm(z, order);
        z += 1;
    }
    for (int k = 0; k < 7; k++)
        sum += terms[k] * inverse_power(z, 2 * k + 1, order);
    sum -= logarithm(z, order) / 2;
    return sum + (order ? logarithm(z, order - 1) : z * (clog(z) - 1) + EBB_HALF_LOG_2PI);
}

/* On the left, log gamma(z) + log gamma(1 - z) has the period 1, but for a half turn. */
static double log_gamma_function(const double *in) {
    double x = in[0], y = fabs(in[1]), shift = -rint(x);
    int order = (int)in[2];
    if (!isfinite(x + y) || (y == 0 && x == -shift && x <= 0))
        return NAN;
    double complex z = (x < 0 ? x + shift : x) + I * y, value = by_stirling(z, order);
    if (x < 0 && shift > 0) {
        double complex mirrored = by_stirling(1 - z, order) - by_stirling(1 - x - I * y, order);
        value += order % 2 ? -mirrored : mirrored;
        value -= order ? 0 : I * M_PI * shift;
    }
    return in[3] ? cimag(value) * copysign(1, in[1]) : creal(value);
}

static ebb_val log_gamma_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which);

/* Its operands are x, y, the derivative's order, and 1 for the imaginary part. */
EBB_C_FUNCTION(log_gamma, "loggamma", 4, log_gamma_function, log_gamma_partial);

static ebb_val log_gamma_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    if (which > 1)
        return EBB_NONE;
    ebb_val order = ebb_shift(g, in[2], 1), part = which ? taken_from(g, 1, in[3]) : in[3];
    ebb_val slope = ebb_special_apply(g, &log_gamma, (ebb_val[]){in[0], in[1], order, part});
    return which ? ebb_mul(g, slope, taken_from(g, 1, ebb_scale(g, part, 2))) : slope;
}

static ebb_val log_gamma_derivative(ebb_graph *g, ebb_val z, int order) {
    ebb_val in[] = {ebb_real(g, z), ebb_imag(g, z), ebb_int(g, order), ebb_int(g, 0)};
    ebb_val real = ebb_special_apply(g, &log_gamma, in);
    in[3] = ebb_int(g, 1);
    return ebb_complex(g, real, ebb_special_apply(g, &log_gamma, in));
}

ebb_val ebb_loggamma(ebb_graph *g, ebb_val z) {
    if (!is_real(g, z))
        return log_gamma_derivative(g, z, 0);
    z = ebb_to_float(g, z);
    ebb_val is_cut = is_below(g, z, 0);
    return except_where(g, ebb_lgamma(g, z), is_cut, NAN);
}

ebb_val ebb_analytic_gamma(ebb_graph *g, ebb_val z) {
    if (is_real(g, z))
        return ebb_gamma(g, z);
    ebb_val wide = ebb_exp(g, ebb_loggamma(g, ebb_convert(g, z, EBB_C128)));
    return ebb_convert_like(g, wide, ebb_type_of(g, z));
}

ebb_val ebb_analytic_digamma(ebb_graph *g, ebb_val z) {
    return is_real(g, z) ? ebb_digamma(g, z) : log_gamma_derivative(g, z, 1);
}

static ebb_val faddeeva_at(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val real = ebb_faddeeva(g, x, y, false);
    return ebb_complex(g, real, ebb_faddeeva(g, x, y, true));
}

ebb_val ebb_wofz(ebb_graph *g, ebb_val z) {
    ebb_val x = ebb_real(g, z);
    return faddeeva_at(g, x, ebb_imag(g, z));
}

ebb_val ebb_analytic_erfcx(ebb_graph *g, ebb_val z) {
    if (is_real(g, z))
        return ebb_erfcx(g, z);
    ebb_val x = ebb_neg(g, ebb_imag(g, z));
    return faddeeva_at(g, x, ebb_real(g, z));
}

/* erfcx overflows on the left, so that side is reflected. */
ebb_val ebb_analytic_erfc(ebb_graph *g, ebb_val z) {
    if (is_real(g, z))
        return ebb_erfc(g, z);
    ebb_val is_left = is_below(g, ebb_real(g, z), 0);
    ebb_val scaled = ebb_analytic_erfcx(g, ebb_where(g, is_left, ebb_neg(g, z), z));
    ebb_val tail = ebb_mul(g, scaled, ebb_exp(g, ebb_neg(g, ebb_square(g, z))));
    return ebb_where(g, is_left, taken_from(g, 2, tail), tail);
}

/* Near 0, 1 - erfc cancels, and Taylor's series takes over. */
ebb_val ebb_analytic_erf(ebb_graph *g, ebb_val z) {
    if (is_real(g, z))
        return ebb_erf(g, z);
    ebb_val square = ebb_square(g, z), series = ebb_number_like(g, z, 1);
    for (int k = 12; k > 0; k--) {
        ebb_val ratio = ebb_scale(g, square, (1. - 2 * k) / (k * (2 * k + 1)));
        series = ebb_shift(g, ebb_mul(g, series, ratio), 1);
    }
    ebb_val near = ebb_scale(g, ebb_mul(g, z, series), M_2_SQRTPI);
    ebb_val far = taken_from(g, 1, ebb_analytic_erfc(g, z));
    return ebb_where(g, is_below(g, ebb_abs(g, z), 0.5), near, far);
}

/* The harmonic at an azimuth of 0, by the recurrence in its degree. The power of 2 is kept apart,
 * since the starting value can underflow where the result does not. */
static double legendre_function(const double *in) {
    double n = in[0], m = fabs(in[1]), sine = sin(in[2]), cosine = cos(in[2]);
    if (!(n <= 1e6) || n != floor(n) || m != floor(m))
        return NAN;
    if (m > n)
        return 0;
    double value = M_2_SQRTPI / 4, before = 0, last_factor = 1;
    int exponent = 0, shift = 0;
    for (int k = 1; k <= m; k++) {
        value = frexp(value * sqrt(1 + 0.5 / k) * (in[1] < 0 ? sine : -sine), &shift);
        exponent += shift;
    }
    for (int k = (int)m + 1; k <= n; k++) {
        double factor = sqrt((4. * k * k - 1) / ((k - m) * (k + m)));
        double next = factor * (cosine * value - before / last_factor);
        shift = fabs(next) > 0x1p100 ? 100 : 0;
        before = ldexp(value, -shift);
        value = ldexp(next, -shift);
        exponent += shift;
        last_factor = factor;
    }
    return ldexp(value, exponent);
}

static ebb_val legendre_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which);

EBB_C_FUNCTION(legendre, "sph_harm_y", 3, legendre_function, legendre_partial);

/* Half of what a ladder operator makes of the harmonic, for a step of 1 or -1 in its order. */
static ebb_val ladder(ebb_graph *g, const ebb_val *in, double step) {
    ebb_val m = ebb_scale(g, in[1], step), room = ebb_sub(g, in[0], m);
    ebb_val weight = ebb_mul(g, room, ebb_shift(g, ebb_add(g, in[0], m), 1));
    weight = ebb_scale(g, ebb_sqrt(g, ebb_relu(g, weight)), 0.5);
    ebb_val neighbour[] = {in[0], ebb_shift(g, in[1], step), in[2]};
    return ebb_mul(g, weight, ebb_special_apply(g, &legendre, neighbour));
}

static ebb_val legendre_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    if (which < 2)
        return EBB_NONE;
    ebb_val raised = ladder(g, in, 1);
    return ebb_sub(g, raised, ladder(g, in, -1));
}

ebb_val ebb_spherical_harmonic(ebb_graph *g, ebb_val n, ebb_val m, ebb_val polar, ebb_val azimuth) {
    ebb_val size = ebb_special_apply(g, &legendre, (ebb_val[]){n, m, polar});
    ebb_val turn = ebb_to_float(g, ebb_mul(g, m, azimuth));
    ebb_val real = ebb_mul(g, size, ebb_cos(g, turn));
    return ebb_complex(g, real, ebb_mul(g, size, ebb_sin(g, turn)));
}
