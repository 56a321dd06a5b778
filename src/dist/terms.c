/* Formulas that other formulas call by name. */
#include "dist/formula.h"

static const ebb_rule terms[] = {
    /* Densities at large counts and shapes are sums of deviances, which do not cancel (Loader,
     * 2000). For a count k whose mean is k + gap, this is the Poisson's log probability. */
    {"count_term", "k gap log_mean",
     "where(abs(gap) < 0.3 * k, -small_deviance(k, gap), weigh(k, log_mean - log(k)) - gap)"
     " + poisson_peak(k)"},
    /* The log density at x of a gamma with shape a, where rate x is a + gap. */
    {"shape_term", "a gap log_x log_rate",
     "where(abs(gap) < 0.3 * a, -small_deviance(a, gap) - log_x,"
     "      weigh(a - 1, log_x) - gap + a * (log_rate - log(a))) + (poisson_peak(a) + log(a))"},
    /* The same from t = log(rate x / a), for one elementary function. A sampler needs no value at
     * 0, and bears the rounding of a sum of logarithms. */
    {"quick_shape_term", "a t log_x", "(poisson_peak(a) + log(a)) - a * exp_excess(t) - log_x"},
    {"beta_term", "a b n x",
     "gap = b * x - a * (1 - x); shape_term(a, gap, log(x), log(n))"
     " + shape_term(b, -gap, log1m(x), log(n)) - (poisson_peak(n) + log(n))"},
    {"dirichlet_term", "a x",
     "n = sum(a); sum(shape_term(a, column(n) * x - a, log(x), column(log(n))))"
     " - (poisson_peak(n) + log(n)) + n * excess(sum(x))"},
    {"reference", "x top", "c = typical(x); where(c < top, c, 0.5)"},
    /* log(x / c), where x is c + d. */
    {"log_quotient", "x c d", "where(d > -c / 2, log1p(d / c), log(x) - log(c))"},
    /* log(b / a), for b at or above a. */
    {"log_span", "a b", "where(b < 2 * a, log1p((b - a) / a), log(b) - log(a))"},
    /* j + k trials fall as j with probability p and k with q. `gap` is j q - k p. */
    {"split_term", "j k gap log_p log_q",
     "n = j + k; count_term(j, -gap, log(n) + log_p) + count_term(k, gap, log(n) + log_q)"
     " - poisson_peak(n)"},
    {"binomial_kernel", "k n logits",
     "against = where(logits < 0, k, k - n);"
     "where(against == 0, 0, against * logits) - n * softplus(where(logits < 0, logits, -logits))"},
    {"waiting_term", "r k gap p q", "split_term(r, k, gap, log(p), log(q)) - log1p(k / r)"},
    /* What proportions that add up to s lack of 1, with rounding left out but not its slope. */
    {"excess", "s", "s - where(abs(s - 1) < 0.0001, constant(s), 1)"},
    {"others", "a", "but_last(join(0, cumsum(a))) + but_first(join(cumsum_back(a), 0))"},
    {"log_multichoose", "a k", "where(k == 0, 0, -log(a + k) - betaln(a, k + 1))"},
    {"gamma_entropy", "a", "(a - 1) * digamma_gap(a) - poisson_peak(a)"},
    /* The divergence of a gamma of shape a from one of shape b: of the same mean, or of r times its
     * rate. */
    {"shape_divergence", "a b",
     "(b - a) * digamma_gap(a) + (poisson_peak(a) - poisson_peak(b)) + log(a / b)"},
    {"gamma_divergence", "a b r", "shape_divergence(a, b) + b * exp_excess(log(a / b * r))"},
    /* The sum of a symmetric sequence on a ring of the length of `like`, from its first half. */
    {"ring_sum", "half like",
     "k = positions(half); sum(where(k == 0 | 2 * k == length(like), 1, 2) * half)"},

    {"beta_log_tail", "a b t upper",
     "log_beta_tail(if(upper, b, a), if(upper, a, b), if(upper, -t, t))"},
    /* At x = 0, c x^power with its first two derivatives in x, and no NaN in the others. */
    {"from_zero", "x power c",
     "second = where(power < 2, inf, where(power == 2, c, 0));"
     "weigh(x, where(power < 1, inf, where(power == 1, c, weigh(x, second))))"},
    /* The logarithm of a tail, from that of the smaller one. */
    {"near_or_far", "is_smaller log_smaller",
     "where(is_smaller, log_smaller, log1mexp(-log_smaller))"},
    /* log(1 - exp(-h)), also where h underflows. */
    {"log_failure", "h log_h", "where(h < eps, log_h, log1mexp(h))"},
    /* The inverse of that. */
    {"log_hazard", "log_P log_Q", "where(log_P < -40, log_P, log(-log_Q))"},

    {"half_normal_log_tail", "z upper",
     "p = erf(z / sqrt(2)); where(z < 1, if(upper, log1p(-p), log(p)),"
     "                            if(upper, log_ndtr(-z) + log_2, log1p(-2 * ndtr(-z))))"},
    {"half_normal_quantile", "P log_Q",
     "where(P < 0.5, sqrt(2) * erfinv(P), -ndtri_exp(log_Q - log_2))"},
    {"cauchy_quantile", "P Q",
     "where(abs(P - Q) < 0.5, tan(pi / 2 * (P - Q)), sign(P - Q) / tan(pi * min(P, Q)))"},

    /* Truncated normals are measured against the density at their mode, which may be far out. So
     * these are the standard normal's log probabilities above a, and from a to b = a + w, over the
     * greatest exp(-z^2 / 2) there. */
    {"scaled_tail", "z", "where(z == inf, 0, erfcx(z / sqrt(2)) / 2)"},
    {"bell", "z", "where(abs(z) == inf, 0, exp(-z^2 / 2))"},
    {"normal_mass_above", "a",
     "e = scaled_tail(where(a > 0, a, -a)); log(where(a > 0, e, 1 - e * bell(a)))"},
    {"normal_mass", "a b w",
     "near = where(a > -b, a, -b); far = where(a > -b, b, -a); is_out = near > 0;"
     "e = scaled_tail(where(is_out, near, -near));"
     "rest = scaled_tail(far) * where(far < inf,"
     "    exp(-where(is_out, w * (near + far), far^2) / 2), 0);"
     "c = near + w / 2; s = (w * c)^2; v = w^2;"
     "bend = (s - v) / 24 + (s * (s - 6 * v) + 3 * v^2) / 1920;"
     "is_narrow = w * (1 + c) < if(eps > 0.00000001, 0.3, 0.02);"
     "log(where(is_narrow, w * (1 + bend) / sqrt(2 * pi),"
     "    where(is_out, e, 1 - e * bell(near)) - rest))"
     " - where(is_narrow, where(is_out, w * (near + c) / 2, c^2) / 2, 0)"},
    {"normal_fall", "x mode loc scale",
     "d = over(x - mode, scale); d * (d / 2 + over(mode - loc, scale))"},
    {"standardised", "x loc scale", "where(isfinite(x - loc), over(x - loc, scale), x - loc)"},

    /* The log of the integral of x^(s - 1) from a to b, and the inverse of its share. */
    {"log_power_integral", "s a b",
     "w = log_span(a, b); y = (s * w)^2;"
     "series = s * (log(a) + w / 2) + log(w) + y * (1 / 24 - y * (1 / 2880 - y / 181440));"
     "where(y < if(eps > 0.00000001, 0.1, 0.002), series, s * log(where(s > 0, b, a)) - log(abs(s))"
     "      + where(a > 0, log1mexp(abs(s) * w), 0))"},
    {"power_quantile", "s a b log_P log_Q",
     "w = log(b) - log(a); P = exp(log_P); Q = exp(log_Q); y = s * w;"
     "fall = where(a > 0, -abs(y), -inf);"
     "t = where(abs(y) < 0.00001, w * P * (1 + y * Q / 2), log1p(P * expm1(y)) / s);"
     "far = log_sum(where(s > 0, log_P, log_Q), where(s > 0, log_Q, log_P) + fall) / s;"
     "where(abs(y) < 1, a * exp(t), where(s > 0, b, a) * exp(far))"},

    {"unit_vector", "x",
     "size = column(sum(x^2)); where(size > 0, x / sqrt(size), 1 / sqrt(length(x)))"},

    /* Tanh-sinh quadrature over the unit interval. */
    {"node_logits", "", "pi * sinh((range(129) - 64) / 20)"},
    {"nodes", "", "expit(node_logits())"},
    {"node_weights", "",
     "t = (range(129) - 64) / 20; pi / 80 * cosh(t) / cosh(pi / 2 * sinh(t))^2"},

    /* log(E(y^2) / E(y)^2) for y = x^h, where x is Beta(1, b), or exponential if b is infinite. */
    {"power_spread", "h b",
     "z2 = zeta(2, 1) - zeta(2, 1 + b); z3 = zeta(3, 1) - zeta(3, 1 + b);"
     "z4 = zeta(4, 1) - zeta(4, 1 + b); z5 = zeta(5, 1) - zeta(5, 1 + b);"
     "h^2 * (z2 - h * (2 * z3 - h * (3.5 * z4 - 6 * h * z5)))"},

    /* The log of the integral of exp(k (cos(t) - 1)) over that part of a to b which is in 0 to pi.
     */
    {"log_arc", "k a b",
     "low = clip(a, 0, pi); s = sin(low / 2)^2;"
     "reach = constant(2 * atan2(sqrt(s + 25 / k), sqrt(max(1 - s - 25 / k, 0))));"
     "w = min(b, where(reach < 3, reach, pi)) - low; t = column(w) * nodes();"
     "fall = 2 * column(k) * sin(t / 2) * sin(column(low) + t / 2);"
     "where(w > 0, log(w * sum(node_weights() * exp(-fall))) - 2 * k * s, -inf)"},
    /* The same from a to b, which are within a turn of 0. */
    {"log_turn", "k a b",
     "log_sum(log_sum(log_arc(k, a, b), log_arc(k, -b, -a)),"
     "        log_sum(log_arc(k, 2 * pi - b, 2 * pi - a), log_arc(k, 2 * pi + a, 2 * pi + b)))"},
    {"log_sum", "a b", "where(a == -inf, b, where(b == -inf, a, logaddexp(a, b)))"},
};

const ebb_rule *ebb_term_named(ebb_word name) {
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++)
        if (ebb_word_is(name, terms[i].name))
            return &terms[i];
    return NULL;
}
