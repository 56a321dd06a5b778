/* Formulas for distributions that are made of others, and for variational inference. */
#include <string.h>

#include "dist/dist.h"

#define INVERSE_FACTOR(lower) "solve_matrix(" lower ", eye_like(" lower "))"

static const ebb_rule rules[] = {
    {"probs_from_logits", "logits", "expit(logits)"},
    {"logits_from_probs", "probs", "logit(clip(probs, tiny, 1 - eps))"},
    {"clamp_probs", "probs", "clip(probs, tiny, 1 - eps)"},
    {"category_probs", "logits", "softmax(logits)"},
    {"category_logits", "probs", "log(probs)"},
    {"category_log_probs", "logits", "log_softmax(logits)"},
    {"ordered_probs", "predictor cutpoints",
     "total = expit(cutpoints - column(predictor)); join(total, 1) - join(0, total)"},

    {"factor_of_covariance", "covariance", "cholesky(covariance)"},
    {"factor_of_precision", "precision",
     "L = transpose(reversed(cholesky(reversed(precision))));" INVERSE_FACTOR("L")},
    {"covariance_of_factor", "L", "matmul(L, transpose(L))"},
    {"precision_of_factor", "L", "M = " INVERSE_FACTOR("L") "; matmul(transpose(M), M)"},
    {"car_precision", "correlation precision adjacent",
     "(diagonal_matrix(sum(adjacent)) - column(column(correlation)) * adjacent)"
     " * column(column(precision))"},
    {"low_rank_covariance", "factor d", "matmul(factor, transpose(factor)) + diagonal_matrix(d)"},

    /* Components lie along the last axis. */
    {"mixture_log_prob", "log_weights log_probs", "logsumexp(log_weights + log_probs)"},
    /* As factors, weights keep their slopes at 0. */
    {"mixture_log_prob_by_weights", "weights log_probs",
     "if(is_known(weights) | is_exponential(weights), logsumexp(log(weights) + log_probs),"
     "    weighted_logsumexp(log_probs, weights))"},
    /* An outcome that is impossible adds nothing to a sum over outcomes, nor to its slope. */
    {"if_possible", "log_prob", "where(log_prob == -inf, -inf, log_prob)"},
    {"mixture_average", "weights values", "sum(weights * values)"},
    {"mixture_variance", "weights means variances",
     "sum(weights * (variances + (means - column(sum(weights * means)))^2))"},

    /* The greater term is taken out of the sum, and the gate stays a factor, for its slope at 0. */
    {"inflated_log_prob", "gate log_prob x",
     "is_base = log_prob > log(gate); e = exp(where(is_base, -log_prob, log_prob));"
     "total = where(is_base, 1 - gate + weigh(gate, e), gate + (1 - gate) * e);"
     "where(x == 0, where(is_base, log_prob, 0) + log(total), log1m(gate) + log_prob)"},
    {"inflated_log_prob_by_logits", "logits log_prob x",
     "where(x == 0, logaddexp(logits, log_prob), log_prob) - softplus(logits)"},
    {"inflated_mean", "gate mean", "(1 - gate) * mean"},
    {"inflated_variance", "gate mean variance", "(1 - gate) * (variance + gate * mean^2)"},
    {"inflated_log_tail", "gate upper x log_tail",
     "rest = log1m(gate) + log_tail;"
     "where((upper != 0) == (x < 0), log_sum(log(gate), rest), rest)"},
    /* `log_zero` is the base's log probability of 0. */
    {"hurdle_log_prob", "log_gate log_open log_zero log_prob x",
     "where(x == 0, log_gate, log_open + log_prob - log1mexp(-log_zero))"},
    {"hurdle_mean", "log_open log_zero mean", "exp(log_open - log1mexp(-log_zero)) * mean"},
    {"hurdle_variance", "log_open log_zero mean variance",
     "t = log_open - log1mexp(-log_zero); exp(t) * (variance - expm1(t) * mean^2)"},
    {"gate_logs", "gate is_open", "if(is_open != 0, log1m(gate), log(gate))"},
    {"skew_log_factor", "skewness offset", "log1p(sum(skewness * sin(offset)))"},
    {"skew_draw", "skewness centre u x",
     "y = where(column(2 * u <= 1 + sum(skewness * sin(x - centre))), x, 2 * centre - x);"
     "mod(y + pi, 2 * pi) - pi"},
    {"copula_log_factor", "L below above",
     "z = where(below < above, 1, -1) * ndtri_exp(where(below < above, below, above));"
     "(sum(z^2) - quadratic(L, z)) / 2 - log_det_of_factor(L)"},
    {"euler_step", "x dt drift diffusion z", "x + dt * drift + sqrt(dt) * diffusion * z"},
    {"euler_log_prob", "x dt drift diffusion next",
     "v = dt * diffusion^2; -((next - x - dt * drift)^2 / v + log(v) + log_2pi) / 2"},
    {"linear_step", "A y x", "matvec(A, y) + x"},
    {"covariance_step", "A S noise", "matmul(matmul(A, S), transpose(A)) + noise"},
    /* A circulant matrix comes as the first half of its eigenvalues. `z` is a whitened vector. */
    {"circulant_gain", "spectrum power", "spectrum^power"},
    {"circulant_log_prob", "spectrum z",
     "-(sum(z^2) + ring_sum(log(spectrum), z) + length(z) * log_2pi) / 2"},
    {"circulant_entropy", "spectrum like",
     "(ring_sum(log(spectrum), like) + length(like) * (log_2pi + 1)) / 2"},
    {"cosine_coefficients", "real imag",
     "n = length(real); k = positions(real); angle = pi * k / (2 * n);"
     "(real * cos(angle) + imag * sin(angle)) * sqrt(where(k == 0, 1, 2) / n)"},
    {"frequency_weights", "x smooth",
     "t = log(positions(x) + 0.5); exp(smooth * (t - sum(t) / length(t)))"},
    {"haar_sum", "a b", "(a + b) / sqrt(2)"},
    {"log_difference", "a b",
     "where(a == b & a < inf, -inf, where(a < inf, a + log1mexp(a - b), nan))"},
    {"shares_to_factor", "t",
     "r = unpack(t); used = log1p(-r^2); (r + eye_like(r)) * exp((cumsum(used) - used) / 2)"},
    {"updated_factor", "L x weight",
     "cholesky(matmul(L, transpose(L)) + column(column(weight)) * column(x) * row(x))"},
    {"log_abs_det_of_factor", "L", "sum(log(abs(diagonal(L))))"},
    {"cross_entropy", "logits y", "weigh(1 - y, softplus(logits)) + weigh(y, softplus(-logits))"},
    {"folded_log_prob", "right left", "log_sum(right, left)"},

    {"widened", "x", "wide(x)"},
    {"log_complement", "log_p", "log1mexp(-log_p)"},
    {"log_ratio", "log_part log_whole", "log_part - where(log_whole > -inf, log_whole, nan)"},
    {"log_share", "log_part log_rest log_whole",
     "near_or_far(log_part < log_rest,"
     "    where(log_part < log_rest, log_part, log_rest) - log_whole)"},
    {"off_zero", "uniform", "uniform + eps / 2"},
    {"node_logits", "like", "node_logits()"},
    {"mean_at_nodes", "x", "sum(node_weights() * x)"},
    {"variance_at_nodes", "x", "w = node_weights(); sum(w * (x - column(sum(w * x)))^2)"},

    /* The log probability between two values, from their log tails on one side: that of the nearer
     * is `whole`. Where the difference is mostly rounding, the density midway gives it instead. */
    {"log_between", "whole part width log_density",
     "gap = whole - part; share = -expm1(-gap); difference = whole + log(share);"
     "midway = log(width) + log_density; noise = (16 * eps + 0.000000000001) * (1 - whole);"
     "is_narrow = gap < 0.05 & abs(midway - difference) * share < noise | gap <= 0 & width > 0;"
     "where(whole == -inf, -inf, where(is_narrow, midway, difference))"},
    /* The base's tail beyond a truncated quantile, from that beyond the end on the same side. */
    {"truncated_level", "beyond log_p mass", "min(log_sum(beyond, log_p + mass), 0)"},
    /* A quantile that its level cannot tell from an end is found from the density there. */
    {"truncated_near_end", "end side below above log_p mass log_density x",
     "step = exp(log_p + mass - log_density);"
     "where(log_p + mass < min(below, above) - 18 & isfinite(step), end + side * step, x)"},

    {"matrix_normal_log_prob", "rows columns x",
     "z = solve_matrix(columns, transpose(solve_matrix(rows, x)));"
     "-sum(sum(z^2)) / 2 - length(columns) * (log_det_of_factor(rows) + length(rows) * log_2pi / 2)"
     " - length(rows) * log_det_of_factor(columns)"},
    {"matrix_normal_draw", "rows columns z", "matmul(matmul(rows, z), transpose(columns))"},
    {"matrix_normal_variance", "rows columns", "column(sum(rows^2)) * row(sum(columns^2))"},

    /* Stationary processes in a box of half widths `ell`, by the eigenfunctions of its Laplacian.
     * Dimensions lie along the last axis. */
    {"box_frequencies", "ell orders", "orders * pi / (2 * ell)"},
    {"box_mode", "ell w x", "sin(w * (x + ell)) / sqrt(ell)"},
    {"squared_exponential_spectrum", "w alpha scales",
     "alpha * exp(sum(log(scales) + (log_2pi - (w * scales)^2) / 2))"},
    {"matern_spectrum", "nu w alpha scales",
     "power = nu + length(w) / 2;"
     "alpha * exp(sum(log(scales) + log_2 + log_pi / 2) + lgamma(power) - lgamma(nu)"
     "            + nu * log(2 * nu) - power * log(2 * nu + sum((w * scales)^2)))"},

    /* Priors of Gaussian processes. The horseshoe is the mean of the two bounds on its density in
     * Carvalho, Polson and Scott (2010). */
    {"smoothed_box_log_prob", "a b sigma x",
     "outside = max(a - x, 0) + max(x - b, 0);"
     "sum(-(outside / sigma)^2 / 2 - log(b - a + sqrt(2 * pi) * sigma))"},
    {"smoothed_box_draw", "a b sigma u z",
     "tail = sqrt(2 * pi) * sigma; place = u * (b - a + tail);"
     "where(place < b - a, a + place, where(z < 0, a, b) + sigma * z)"},
    {"horseshoe_log_prob", "scale x",
     "ratio = (scale / x)^2;"
     "log((log1p(4 * ratio) / 2 + log1p(2 * ratio)) / (2 * pi * sqrt(2 * pi)))"},

    /* The samplers of jax.random that reshape simpler draws. Wald's takes one of the two roots of
     * Michael, Schucany and Haas (1976), whose product is the mean squared. */
    {"f_draw", "log_a log_b m n", "exp(log_a - log(m) - (log_b - log(n)))"},
    {"lognormal_draw", "z sigma", "exp(z * sigma)"},
    {"pareto_draw", "e b", "exp(e / b)"},
    {"rayleigh_draw", "e scale", "scale * sqrt(2 * e)"},
    {"weibull_draw", "e scale concentration", "scale * e^(1 / concentration)"},
    {"maxwell_draw", "z", "sqrt(sum(z^2))"},
    {"signed_draw", "size sign loc scale", "loc + scale * (size * sign)"},
    {"triangular_draw", "u left mode right",
     "w = right - left; where(u * w < mode - left, left + sqrt(u * w * (mode - left)),"
     "                        right - sqrt((1 - u) * w * (right - mode)))"},
    {"wald_draw", "z u mean",
     "w = mean * z * z / 2; ratio = 1 + w + sqrt(w * (w + 2));"
     "where(u * (1 + ratio) < ratio, mean / ratio, mean * ratio)"},
    {"generalized_normal_draw", "log_size sign p", "sign * exp(log_size / p)"},
    {"ball_draw", "x e p", "x / column(sum(abs(x)^p) + e)^(1 / p)"},

    /* Summaries of samples. Scott's bandwidth is Silverman's without its dimension. */
    {"standard_score", "x mean variance epsilon", "(x - mean) / sqrt(variance + epsilon)"},
    {"variance_about", "mean own variance", "max(variance + (own - mean) * (own + mean), 0)"},
    {"standard_error", "variance count", "sqrt(variance / count)"},
    {"effective_count", "weights", "1 / sum(weights^2)"},
    {"bandwidth", "count dimension is_silverman",
     "(count * if(is_silverman != 0, (dimension + 2) / 4, 1))^(-1 / (dimension + 4))"},
    {"kernels_between", "weights centres variance low high",
     "side = where(low > centres, -1, 1); z = side / sqrt(variance);"
     "sum(weights * side * (ndtr((high - centres) * z) - ndtr((low - centres) * z)))"},

    {"decentred_loc", "loc centred", "loc * centred"},
    {"decentred_scale", "scale centred", "scale^centred"},
    {"recentred", "loc scale centred x", "loc + scale^(1 - centred) * (x - centred * loc)"},
    {"wrapped_angle", "x", "mod(x + pi, 2 * pi) - pi"},

    {"kl_normal", "loc scale other_loc other_scale",
     "ratio = scale / other_scale;"
     "(ratio^2 + ((loc - other_loc) / other_scale)^2 - 1) / 2 - log(ratio)"},
    {"kl_gamma", "a rate b other_rate", "gamma_divergence(a, b, other_rate / rate)"},
    /* Proportions are gammas over their sum. At these rates, the two sums have one mean. */
    {"kl_beta", "a b c d",
     "r = (c + d) / (a + b);"
     "gamma_divergence(a, c, r) + gamma_divergence(b, d, r) - shape_divergence(a + b, c + d)"},
    {"kl_dirichlet", "a b",
     "sum(gamma_divergence(a, b, column(sum(b) / sum(a)))) - shape_divergence(sum(a), sum(b))"},
    {"kl_exponential", "rate other", "exp_excess(log(other / rate))"},
    {"kl_half_normal", "scale other", "exp_excess(2 * log(scale / other)) / 2"},
    {"kl_laplace", "loc scale other_loc other",
     "d = abs(loc - other_loc); (scale * exp(-d / scale) + d) / other - 1 - log(scale / other)"},
    {"kl_poisson", "rate other",
     "gap = other - rate;"
     "where(abs(gap) < 0.3 * rate, small_deviance(rate, gap), xlogy(rate, rate / other) + gap)"},
    {"kl_categorical", "log_p log_q", "sum(where(log_p == -inf, 0, exp(log_p) * (log_p - log_q)))"},
    {"kl_weibull_gamma", "scale k a rate",
     "h = 1 / k; log_mean = lgamma(1 + h);"
     "series = h^2 * (zeta(2, 1) / 2 - h * (zeta(3, 1) / 3 - h * (zeta(4, 1) / 4 - h * 0.2074)));"
     "spread = where(h < if(eps > 0.00000001, 0.05, 0.001), series, log_mean + euler * h);"
     "a * (exp_excess(log(rate * scale / a) + log_mean) + spread)"
     " + log(k / a) - poisson_peak(a) - euler - 1"},
    /* The mean of log(1 - x) has no closed form, and is integrated over the quantiles. */
    {"kl_kumaraswamy_beta", "a b c d",
     "log_rest = log_expit(node_logits()) / column(b); log_x = log1mexp(-log_rest) / column(a);"
     "logs = where(log_rest < -15, log_rest - column(log(a)), log1mexp(-log_x));"
     "(c - a) / a * (digamma(b + 1) + euler) + log(a * b) + betaln(c, d) - (b - 1) / b"
     " - (d - 1) * sum(node_weights() * logs)"},
    {"kl_multivariate_normal", "loc L other_loc M",
     "(sum(sum(solve_matrix(M, L)^2)) + sum(solve(M, loc - other_loc)^2) - length(L)) / 2"
     " + sum(log(diagonal(M))) - sum(log(diagonal(L)))"},
    /* `z` is the difference of the means, whitened by the second distribution. */
    {"kl_circulant", "spectrum other z",
     "(ring_sum(exp_excess(log(spectrum / other)), z) + sum(z^2)) / 2"},
    {"kl_independent_circulant", "variances other z",
     "c = column(ring_sum(1 / other, z) / length(z));"
     "(sum(exp_excess(log(variances * c)) + z^2) + ring_sum(log(other * c), z)) / 2"},
    {"kl_circulant_independent", "spectrum variances z",
     "c = column(ring_sum(spectrum, z) / length(z));"
     "(sum(exp_excess(log(c / variances)) + z^2) - ring_sum(log(spectrum / c), z)) / 2"},
    {"whitened", "x variances", "x / sqrt(variances)"},
    /* Zero, with the score-function gradient for draws that have no other. */
    {"score_term", "cost log_prob", "constant(cost) * (log_prob - constant(log_prob))"},
    /* Its mean over particles, the last axis. Each has the mean cost of the others for a baseline.
     */
    {"mean_score_term", "costs log_probs",
     "n = length(costs);"
     "sum(constant(costs - column(sum(costs)) / n) * (log_probs - constant(log_probs))) / (n - 1)"},
    /* Of a generalised Pareto, from the rising logarithms of the weights above a cutoff. It is the
     * estimate of Zhang and Stephens (2009) on a grid of m, drawn towards 0.5 by ten more weights.
     */
    {"pareto_shape", "logs cutoff quartile m",
     "top = wide(last(logs)); x = exp(logs - top) - exp(cutoff - top); n = length(x);"
     "q = exp(quartile - top) - exp(cutoff - top);"
     "theta = 1 / last(x) + (1 - sqrt(m / (range(m) + 0.5))) / (3 * q);"
     "k = sum(log1p(-column(theta) * x)) / n; weights = softmax(n * (log(-theta / k) - k));"
     "(sum(log1p(-sum(weights * theta) * x)) + 5) / (n + 10)"},
    {"renyi_bound", "alpha bounds",
     "(logsumexp((1 - alpha) * bounds) - log(length(bounds))) / (1 - alpha)"},
};

const ebb_rule *ebb_rule_named(const char *name) {
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (strcmp(name, rules[i].name) == 0)
            return &rules[i];
    return NULL;
}
