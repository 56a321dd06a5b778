/* Power series, after Kummer's or Pfaff's transformation has made a negative argument positive. */
#include "special/hypergeometric.h"

#include "special/elementwise.h"
#include "special/scalar.h"

enum { MOST_TERMS = 1 << 22 };

/* A value, and its derivatives in the two upper parameters and the lower one. Its rounding error is
 * that of the largest term. `swing` is x times the slope of its series. */
enum { VALUE, IN_A, IN_B, IN_C, NPARTS };
typedef struct {
    double part[NPARTS], largest_term, swing;
} jet;

static const jet undefined = {{NAN, NAN, NAN, NAN}, .largest_term = INFINITY};

static jet scaled(jet f, double factor) {
    for (int i = 0; i < NPARTS; i++)
        f.part[i] *= factor;
    f.largest_term *= fabs(factor);
    f.swing *= factor;
    return f;
}

static bool loses_bits(jet f, int count) {
    return !(ldexp(f.largest_term, -count) <= fabs(f.part[VALUE]));
}

/* Near a zero no digit is sure, so there the error is measured against the slope. */
static jet if_sound(jet f) {
    bool is_multiple_zero = f.part[VALUE] == 0 && f.swing == 0 && f.largest_term < 0x1p29;
    bool is_steep = ldexp(f.largest_term, -29) <= fabs(f.swing);
    return loses_bits(f, 29) && !is_steep && !is_multiple_zero ? undefined : f;
}

static jet better_of(jet first, jet second) {
    return 16 * second.largest_term < first.largest_term ? second : first;
}

static bool ends_series(double a) {
    return a <= 0 && a == floor(a);
}

/* exp(log_factor) times the sum of (a)k (b)k x^k / ((c)k k!), without (b)k if `is_confluent`. */
static jet series(double a, double b, double c, double x, bool is_confluent, double log_factor) {
    jet sum = {{1}, .largest_term = 1}, term = sum;
    double settled = fmax(fmax(-a, -b), -c), *t = term.part;
    bool is_too_slow = is_confluent ? x > 1e6 : x > 1 - 1e-5;
    if (is_too_slow && !ends_series(a) && (is_confluent || !ends_series(b)))
        return undefined;
    for (int k = 0; k < MOST_TERMS && c + k != 0; k++) {
        double upper = is_confluent ? 1 : b + k, rest = x / ((c + k) * (k + 1));
        double ratio = (a + k) * upper * rest, last = t[VALUE], size = 0;
        term = scaled(term, ratio);
        t[IN_A] += last * upper * rest;
        t[IN_B] += is_confluent ? 0 : last * (a + k) * rest;
        t[IN_C] -= t[VALUE] / (c + k);
        for (int i = 0; i < NPARTS; i++) {
            sum.part[i] += t[i];
            size += fabs(t[i]);
        }
        sum.swing += (k + 1) * t[VALUE];
        double largest = sum.largest_term = fmax(sum.largest_term, fabs(t[VALUE]));
        if (!isfinite(size)) /* A polynomial's derivatives may overflow where it does not. */
            sum.part[IN_A] = sum.part[IN_B] = sum.part[IN_C] = NAN;
        double left = 1 - fmax(fabs(ratio), is_confluent ? 0 : fabs(x));
        if (!isfinite(size) || size == 0 || (k > settled && size <= 0x1p-54 * largest * left)) {
            double half = exp(log_factor / 2);
            return if_sound(scaled(scaled(if_sound(sum), half), half));
        }
        if (largest > 0x1p500) {
            sum = scaled(sum, 0x1p-400);
            term = scaled(term, 0x1p-400);
            log_factor += 400 * M_LN2;
        }
    }
    return undefined;
}

static jet confluent(const double *in) {
    double a = in[0], c = in[1], x = in[2];
    if (x >= 0)
        return series(a, 0, c, x, true, 0);
    jet f = series(c - a, 0, c, -x, true, x);
    f.part[IN_C] += f.part[IN_A];
    f.part[IN_A] = -f.part[IN_A];
    return f;
}

/* -1 - lgamma(z), which the C library's would not give safely on several threads. */
static double log_reciprocal_gamma(double z) {
    return ebb_scalar_log_poisson(z, 1) + log(z);
}

/* Gauss's sum, where all four arguments of the gamma function are positive. */
static jet at_one(double a, double b, double c) {
    double excess = c - a - b;
    if (!(c > 0 && c > a && c > b && excess > 0))
        return excess <= 0 && a > 0 && b > 0 && c > 0 ? (jet){{INFINITY, NAN, NAN, NAN}, 0, 0}
                                                      : undefined;
    double shared = ebb_scalar_digamma(excess);
    jet f = {{1, ebb_scalar_digamma(c - a) - shared, ebb_scalar_digamma(c - b) - shared}, 1, 0};
    f.part[IN_C] = ebb_scalar_digamma(c) - shared - f.part[IN_A] - f.part[IN_B];
    double first = log_reciprocal_gamma(c - a) - log_reciprocal_gamma(c);
    return scaled(f, exp(first + (log_reciprocal_gamma(c - b) - log_reciprocal_gamma(excess))));
}

/* A polynomial is defined for every x, though its derivatives in the parameters are not. */
static jet polynomial(double a, double b, double c, double x) {
    jet f = undefined;
    double term = f.part[VALUE] = f.largest_term = 1;
    for (int k = 0; k < MOST_TERMS && a + k != 0 && b + k != 0; k++) {
        term *= (a + k) * (b + k) * x / ((c + k) * (k + 1));
        f.part[VALUE] += term;
        f.swing += (k + 1) * term;
        f.largest_term = fmax(f.largest_term, fabs(term));
    }
    return if_sound(f);
}

static jet with_a_and_b_swapped(jet f) {
    return (jet){
        {f.part[VALUE], f.part[IN_B], f.part[IN_A], f.part[IN_C]}, f.largest_term, f.swing};
}

/* (1 - x)^-a F(a, c - b; c; x / (x - 1)) */
static jet by_pfaff(double a, double b, double c, double x) {
    jet f = series(a, c - b, c, x / (x - 1), false, -a * log1p(-x));
    f.part[IN_A] -= log1p(-x) * f.part[VALUE];
    f.part[IN_C] += f.part[IN_B];
    f.part[IN_B] = -f.part[IN_B];
    return f;
}

/* (1 - x)^(c - a - b) F(c - a, c - b; c; x) */
static jet by_euler(double a, double b, double c, double x) {
    jet f = series(c - a, c - b, c, x, false, (c - a - b) * log1p(-x));
    double shared = log1p(-x) * f.part[VALUE];
    f.part[IN_C] += f.part[IN_A] + f.part[IN_B] + shared;
    f.part[IN_A] = -f.part[IN_A] - shared;
    f.part[IN_B] = -f.part[IN_B] - shared;
    return f;
}

/* There are two series on each side of 0. Where one cancels, the other often does not. */
static jet below_one(double a, double b, double c, double x) {
    jet f = x < 0 ? by_pfaff(a, b, c, x) : series(a, b, c, x, false, 0);
    if (!loses_bits(f, 10) || ends_series(c))
        return f;
    return better_of(f, x < 0 ? with_a_and_b_swapped(by_pfaff(b, a, c, x)) : by_euler(a, b, c, x));
}

static jet gaussian(const double *in) {
    double a = in[0], b = in[1], c = in[2], x = in[3];
    bool is_polynomial = ends_series(a) || ends_series(b);
    if (x == 1 && !is_polynomial)
        return at_one(a, b, c);
    jet f = x < 1 ? below_one(a, b, c, x) : undefined;
    return is_polynomial && loses_bits(f, 20) ? better_of(f, polynomial(a, b, c, x)) : f;
}

#define PART_OF(function, which)                                                                   \
    static double function##_##which(const double *in) {                                           \
        return function(in).part[which];                                                           \
    }
PART_OF(confluent, VALUE)
PART_OF(confluent, IN_A)
PART_OF(confluent, IN_C)
PART_OF(gaussian, VALUE)
PART_OF(gaussian, IN_A)
PART_OF(gaussian, IN_B)
PART_OF(gaussian, IN_C)

static ebb_val hyp1f1_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    EBB_C_FUNCTION(in_a, "hyp1f1's derivative in a", 3, confluent_IN_A, NULL);
    EBB_C_FUNCTION(in_b, "hyp1f1's derivative in b", 3, confluent_IN_C, NULL);
    const ebb_special *in_parameter[] = {&in_a, &in_b};
    (void)out;
    if (which < 2)
        return ebb_special_apply(g, in_parameter[which], in);
    ebb_val a = ebb_shift(g, in[0], 1), factor = ebb_div(g, in[0], in[1]);
    return ebb_mul(g, factor, ebb_hyp1f1(g, a, ebb_shift(g, in[1], 1), in[2]));
}

ebb_val ebb_hyp1f1(ebb_graph *g, ebb_val a, ebb_val b, ebb_val x) {
    EBB_C_FUNCTION(f, "hyp1f1", 3, confluent_VALUE, hyp1f1_partial);
    return ebb_special_apply(g, &f, (ebb_val[]){a, b, x});
}

static ebb_val hyp2f1_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    EBB_C_FUNCTION(in_a, "hyp2f1's derivative in a", 4, gaussian_IN_A, NULL);
    EBB_C_FUNCTION(in_b, "hyp2f1's derivative in b", 4, gaussian_IN_B, NULL);
    EBB_C_FUNCTION(in_c, "hyp2f1's derivative in c", 4, gaussian_IN_C, NULL);
    const ebb_special *in_parameter[] = {&in_a, &in_b, &in_c};
    (void)out;
    if (which < 3)
        return ebb_special_apply(g, in_parameter[which], in);
    ebb_val a = ebb_shift(g, in[0], 1), b = ebb_shift(g, in[1], 1), c = ebb_shift(g, in[2], 1);
    ebb_val factor = ebb_div(g, ebb_mul(g, in[0], in[1]), in[2]);
    return ebb_weigh(g, factor, ebb_hyp2f1(g, a, b, c, in[3]));
}

ebb_val ebb_hyp2f1(ebb_graph *g, ebb_val a, ebb_val b, ebb_val c, ebb_val x) {
    EBB_C_FUNCTION(f, "hyp2f1", 4, gaussian_VALUE, hyp2f1_partial);
    return ebb_special_apply(g, &f, (ebb_val[]){a, b, c, x});
}
