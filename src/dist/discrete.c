/* Families of counts and categories. */
#include "dist/dist.h"

#define LOG_CHOOSE "(-log1p(total_count) - betaln(x + 1, total_count - x + 1))"
#define WAYS                                                                                       \
    "k = levels(x, concentration); ways = at_levels(log_multichoose(concentration, k), k, x);"

/* These take the place of the plain formulas unless the counts are known to be small. */
#define LARGE_BINOMIAL(q, log_p, log_q)                                                            \
    "split_term(x, total_count - x, x * " q " - (total_count - x) * probs, " log_p ", " log_q ")"
#define MULTINOMIAL(log_probs)                                                                     \
    "n = total_count; if(is_small(n), sum(weigh(x, " log_probs                                     \
    ")) + (lgamma(n + 1) - sum(lgamma(x + 1))),"                                                   \
    "sum(count_term(x, column(n) * probs - x, column(log(n)) + " log_probs "))"                    \
    " - poisson_peak(n) + n * excess(sum(probs)))"
/* Urns are ratios of negative binomials, with any one probability. This one is the most likely. */
#define URN "n = total_count; p = total / (total + n); q = n / (total + n);"
#define URN_OF_TWO                                                                                 \
    "gap = (a * y - x * b) / (total + n); urn = waiting_term(a, x, gap, p, q) + waiting_term(b, "  \
    "y, -gap, p, q) - waiting_term(total, n, 0, p, q);"

const ebb_family ebb_discrete_families[] = {
    {
        "bernoulli_probs",
        "probs:unit_interval",
        "boolean",
        .by_logits = "bernoulli_logits",
        .log_prob = "p = clamp(probs); if(is_hard(x), where(x == 0, log1p(-p), log(p)),"
                    "                     weigh(1 - x, log1p(-p)) + weigh(x, log(p)))",
        .sample = "uniform() < probs",
        .mean = "probs",
        .variance = "probs * (1 - probs)",
        .entropy = "entr(probs) + entr(1 - probs)",
        .tail = "if(upper, probs, 1 - probs)",
        .quantile = "P > 1 - probs",
    },
    {
        "bernoulli_logits",
        "logits:extended",
        "boolean",
        .base = "bernoulli_probs",
        .setup = "probs = expit(logits);",
        .log_prob =
            "if(is_hard(x), -softplus((1 - 2 * x) * logits), binomial_kernel(x, 1, logits))",
        .variance = "probs * expit(-logits)",
        .tail = "expit(-side * logits)",
        .log_tail = "log_expit(-side * logits)",
        .entropy = "weigh(probs, softplus(-logits)) + weigh(expit(-logits), softplus(logits))",
    },
    {
        "binomial_probs",
        "probs:unit_interval total_count:nonnegative_integer",
        "integer_interval",
        {"0", "total_count"},
        .by_logits = "binomial_logits",
        .log_prob = "p = clamp(probs); if(is_small(total_count),"
                    "xlogy(x, p) + weigh(total_count - x, log1m(p)) + " LOG_CHOOSE
                    "," LARGE_BINOMIAL("(1 - probs)", "log(p)", "log1m(p)") ")",
        .sample = "binomial(total_count, probs)",
        .mean = "total_count * probs",
        .variance = "total_count * probs * (1 - probs)",
        .tail = "n = total_count; t = log(probs) - log1m(probs);"
                "few = where(x == 0, n * probs, 0); most = where(x == n - 1, n * (1 - probs), 0);"
                "where(probs == 0, if(upper, few, 1 - few),"
                "    where(probs == 1, if(upper, 1 - most, most),"
                "      exp(beta_log_tail(x + 1, n - x, t, !upper))))",
        .log_tail = "beta_log_tail(x + 1, total_count - x, log(probs) - log1m(probs), !upper)",
        .is_delicate = true,
    },
    {
        "binomial_logits",
        "logits:extended total_count:nonnegative_integer",
        "integer_interval",
        {"0", "total_count"},
        .base = "binomial_probs",
        .setup = "probs = expit(logits);",
        .log_prob =
            "if(is_small(total_count), binomial_kernel(x, total_count, logits) + " LOG_CHOOSE
            "," LARGE_BINOMIAL("expit(-logits)", "log(probs)", "log1m(probs)") ")",
        .sample = "rarer = binomial(total_count, expit(-abs(logits)));"
                  "where(logits > 0, total_count - rarer, rarer)",
        .variance = "total_count * probs * expit(-logits)",
        .tail = "exp(beta_log_tail(x + 1, total_count - x, logits, !upper))",
    },
    {
        "beta_binomial",
        "concentration1:positive concentration0:positive total_count:nonnegative_integer",
        "integer_interval",
        {"0", "total_count"},
        .setup = "a = concentration1; b = concentration0; total = a + b;",
        .log_prob = URN "y = n - x;" URN_OF_TWO "k = levels(x, a);"
                        "if(is_small(n), at_levels(log_rising(a, k), k, x) + log_rising(b, y)"
                        "                - log_rising(total, n) + " LOG_CHOOSE ", urn)",
        .sample = "binomial(total_count, beta(a, b))",
        .mean = "total_count * a / (a + b)",
        .variance = "total_count * a * b * (a + b + total_count) / ((a + b)^2 * (a + b + 1))",
    },
    {
        "beta_negative_binomial",
        "concentration1:positive concentration0:positive n:positive",
        "nonnegative_integer",
        .setup =
            "a = concentration1; b = concentration0; r = n; total = a + b; total_count = r + x;",
        .log_prob = URN "y = r;" URN_OF_TWO "urn - log1p(x / r)",
        .sample = "poisson(gamma(r) * exp(log_gamma(a) - log_gamma(b)))",
        .mean = "where(b > 1, r * a / (b - 1), inf)",
        .variance = "where(b > 2, r * a * (r + b - 1) * (total - 1) / ((b - 2) * (b - 1)^2), inf)",
    },
    {
        "categorical_probs",
        "probs:simplex",
        "integer_interval",
        {"0", "length(probs) - 1"},
        .log_prob = "take_log(probs, x)",
        .sample = "total = cumsum(probs); sum(but_last(total) <= column(uniform()) * last(total))",
        .mean = "nan",
        .variance = "nan",
        .entropy = "sum(entr(probs))",
        .tail =
            "if(upper, take(join(but_first(cumsum_back(probs)), 0), x), take(cumsum(probs), x))",
    },
    {
        "categorical_logits",
        "logits:extended_vector",
        "integer_interval",
        {"0", "length(logits) - 1"},
        .base = "categorical_probs",
        .setup = "probs = softmax(logits);",
        .log_prob = "take(logits, x) - logsumexp(logits)",
        .sample = "categorical(logits)",
        .entropy = "sum(entr(where(probs <= 0, 0, probs)))",
    },
    {
        "ordered_logistic",
        "predictor:real cutpoints:ordered_vector",
        "integer_interval",
        {"0", "length(cutpoints)"},
        .log_prob = "lows = join(-inf, cutpoints); highs = join(cutpoints, inf);"
                    "log_expit(take(highs, x) - predictor) + log_expit(predictor - take(lows, x))"
                    " + take(log1mexp(highs - lows), x)",
        .sample = "sum(cutpoints < column(predictor + logistic()))",
        .mean = "nan",
        .variance = "nan",
        .log_tail = "log_expit(side * (take(cutpoints, x) - predictor))",
        .entropy = "total = expit(cutpoints - column(predictor));"
                   "sum(entr(join(total, 1) - join(0, total)))",
    },
    {
        "discrete_uniform",
        "low:integer high:integer",
        "integer_interval",
        {"low", "high"},
        .log_prob = "-log(high - low + 1)",
        .sample = "integer(low, high)",
        .mean = "(low + high) / 2",
        .variance = "((high - low + 1)^2 - 1) / 12",
        .entropy = "log(high - low + 1)",
        .tail = "if(upper, high - x, x - low + 1) / (high - low + 1)",
        .quantile = "max(low, low - 1 - floor(-P * (high - low + 1)))",
    },
    {
        "poisson",
        "rate:nonnegative",
        "nonnegative_integer",
        .log_prob = "if(is_small(x), xlogy(x, rate) - rate - lgamma(x + 1),"
                    "    count_term(x, rate - x, log(rate)))",
        .sample = "poisson(rate)",
        .mean = "rate",
        .variance = "rate",
        .tail = "if(upper, gammainc(x + 1, rate), gammaincc(x + 1, rate))",
        .log_tail = "log_gamma_tail(x + 1, rate, !upper)",
        .entropy =
            "k = range(160); r = column(rate); log_p = xlogy(k, r) - r - lgamma(k + 1);"
            "u = 1 / rate;"
            "where(rate < 60, -sum(weigh(exp(log_p), log_p)), (log_2pi + 1 + log(rate)) / 2"
            "      - u * (1 / 12 + u * (1 / 24 + u * (19 / 360 + u * (9 / 80 + u * 863 / 2520)))))",
        .is_delicate = true,
    },
    {
        "geometric_probs",
        "probs:unit_interval",
        "nonnegative_integer",
        .log_prob = "weigh(x, log1m(probs)) + log(probs)",
        .sample = "floor(exponential() / -log1p(-probs))",
        .mean = "(1 - probs) / probs",
        .variance = "(1 - probs) / probs^2",
        .entropy = "-log(probs) - weigh(1 - probs, log1m(probs)) / probs",
        .setup = "H = -(x + 1) * log1m(probs); log_H = log(H);",
        EBB_TAILS_BY_HAZARD,
    },
    {
        "geometric_logits",
        "logits:real",
        "nonnegative_integer",
        .base = "geometric_probs",
        .setup = "probs = expit(logits);",
        .log_prob = "x * log_expit(-logits) + log_expit(logits)",
        .mean = "exp(-logits)",
        .variance = "exp(-logits) / probs",
    },
    /* The negative binomials, by the ratio of their mean to their concentration. */
    {
        "negative_binomial2",
        "mean:nonnegative concentration:positive",
        "nonnegative_integer",
        .setup = "odds = over(mean, concentration);",
        .log_prob =
            WAYS "if(is_small(x), xlogy(x, odds) - (concentration + x) * log1p(odds) + ways,"
                 "split_term(concentration, x, (mean - x) / (1 + odds), -log1p(odds),"
                 "           log(odds) - log1p(odds)) - log1p(x / concentration))",
        .sample = "poisson(odds * gamma(concentration))",
        .mean = "mean",
        .variance = "mean * (1 + odds)",
        .log_tail = "beta_log_tail(concentration, x + 1, -log(odds), upper)",
        .is_delicate = true,
    },
    {
        "gamma_poisson",
        "concentration:positive rate:positive",
        "nonnegative_integer",
        .base = "negative_binomial2",
        .setup = "mean = concentration / rate;",
    },
    {
        "negative_binomial_probs",
        "total_count:positive probs:unit_interval",
        "nonnegative_integer",
        .base = "negative_binomial2",
        .setup = "concentration = total_count; mean = total_count * probs / (1 - probs);",
    },
    {
        "negative_binomial_logits",
        "total_count:positive logits:real",
        "nonnegative_integer",
        .base = "negative_binomial2",
        .setup = "concentration = total_count; odds = exp(logits); mean = total_count * odds;",
        .log_prob = WAYS
        "if(is_small(x), x * log_expit(logits) + concentration * log_expit(-logits) + ways,"
        "split_term(concentration, x, concentration * expit(logits) - x * expit(-logits),"
        "           log_expit(-logits), log_expit(logits)) - log1p(x / concentration))",
    },
    {
        "multinomial_probs",
        "probs:simplex total_count:nonnegative_integer",
        "multinomial",
        {"total_count"},
        .log_prob = MULTINOMIAL("log(probs)"),
        .sample = "multinomial(total_count, probs)",
        .mean = "column(total_count) * probs",
        .variance = "column(total_count) * probs * (1 - probs)",
    },
    {
        "multinomial_logits",
        "logits:extended_vector total_count:nonnegative_integer",
        "multinomial",
        {"total_count"},
        .base = "multinomial_probs",
        .setup = "probs = softmax(logits);",
        .log_prob = MULTINOMIAL("log_softmax(logits)"),
    },
    {
        "dirichlet_multinomial",
        "concentration:positive_vector total_count:nonnegative_integer",
        "multinomial",
        {"total_count"},
        .setup = "total = sum(concentration); share = concentration / column(total);",
        .log_prob = URN
        "a = concentration; gap = (a * others(x) - x * others(a)) / column(total + n);"
        "if(is_small(n), sum(log_multichoose(a, x)) - log_multichoose(total, n),"
        "   sum(waiting_term(a, x, gap, column(p), column(q))) - waiting_term(total, n, 0, p, q))",
        .sample = "multinomial(total_count, dirichlet(concentration))",
        .mean = "column(total_count) * share",
        .variance = "column(total_count * (total_count + total) / ((1 + total) * total))"
                    " * share * others(concentration)",
        .is_delicate = true,
    },
    {.name = NULL},
};
