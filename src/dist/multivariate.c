/* Continuous families of vectors and matrices. */
#include "dist/dist.h"

#define TRIL_SETUP "n = length(like); half_log_det = log_det_of_factor(scale_tril);"

/* Lewandowski, Kurowicka and Joe (2009). Row i of the factor is a direction, drawn as normals whose
 * last has the spread of a chi variable. */
#define LKJ_SETUP                                                                                  \
    "i = positions(like); eta = column(concentration) + (length(like) - 1 - i) / 2;"               \
    "log_volume = sum(i * log_pi / 2 - log_rising(eta, i / 2));"
#define LKJ_DRAW                                                                                   \
    "rows = below(normal()) + eye_like(like) * sqrt(2 * max(gamma(column(eta)), tiny));"           \
    "L = rows / column(sqrt(sum(rows^2)));"

#define CAR_FACTOR                                                                                 \
    "L = cholesky(diagonal_matrix(degrees) - column(column(correlation)) * adj_matrix);"           \
    "M = transpose(solve_matrix(L, eye_like(L))) / column(column(sqrt(conditional_precision)));"

#define WISHART_PARAMETERS "concentration:positive scale_tril:lower_cholesky"
#define WISHART_SETUP                                                                              \
    TRIL_SETUP                                                                                     \
    "i = positions(like); halves = (column(concentration) - i) / 2; pairs = n * (n - 1) / 2;"      \
    "S = matmul(scale_tril, transpose(scale_tril)); df = column(column(concentration));"           \
    "shared_entropy = sum(gamma_entropy(halves)) + (n + 1) * half_log_det"                         \
    "                 + pairs * (1 + log_pi) / 2;"
/* In Bartlett's factor A, half of each square on the diagonal is a gamma variable. */
#define BARTLETT_DENSITY                                                                           \
    "t = 2 * log(diagonal(A) / sqrt(2 * halves));"                                                 \
    "sum(quick_shape_term(halves, t, -i / 2 * (t + log(halves))))"                                 \
    " - (sum(sum(below(A)^2)) + pairs * log_pi) / 2 - (n + 1) * sum(log(diagonal(L)))"
#define WISHART_DENSITY "A = solve_matrix(scale_tril, L);" BARTLETT_DENSITY
#define INVERSE_WISHART_DENSITY "A = solve_matrix(L, scale_tril);" BARTLETT_DENSITY
#define LOG_FACTOR_SLOPE "sum((n - i) * log(diagonal(L)) + log_2)"
/* The Cholesky factor of a draw with the identity for its scale. */
#define BARTLETT "below(normal()) + eye_like(like) * sqrt(2 * gamma(column(halves)))"

const ebb_family ebb_multivariate_families[] = {
    {
        "dirichlet",
        "concentration:positive_vector",
        "simplex",
        .setup = "a = concentration; total = sum(a);",
        .log_prob = "c = reference(x, 2); t = log(x) + (column(log(total)) - log(a));"
                    "if(is_small(a), sum(xlogy(a - 1, x)) - (sum(lgamma(a)) - lgamma(total)),"
                    "if(shares(x, a, a), sum(weigh(a - 1, log_quotient(x, c, x - c)))"
                    "                    - total * sum(x - c) + dirichlet_term(a, c)"
                    " - total * excess(sum(c)),"
                    "if(is_for_inference() & !is_known(x),"
                    "   sum(quick_shape_term(a, t, log(x))) - (poisson_peak(total) + log(total)),"
                    "   dirichlet_term(a, x))))",
        .sample = "clip(dirichlet(concentration), tiny, 1 - eps / 2)",
        .mean = "concentration / column(total)",
        .variance = "a * others(a) / column(total^2 * (total + 1))",
        .entropy =
            "sum(gamma_entropy(a)) - gamma_entropy(total) - (length(like) - 1) * digamma(total)",
        .is_delicate = true,
    },
    {
        "multivariate_normal",
        "loc:real_vector scale_tril:lower_cholesky",
        "real_vector",
        .setup = TRIL_SETUP,
        .log_prob = "-0.5 * quadratic(scale_tril, x - loc) - (half_log_det + n * log_2pi / 2)",
        .sample = "loc + matvec(scale_tril, normal())",
        .mean = "loc",
        .variance = "sum(scale_tril^2)",
        .entropy = "half_log_det + n * (log_2pi + 1) / 2",
    },
    {
        "multivariate_student_t",
        "df:positive loc:real_vector scale_tril:lower_cholesky",
        "real_vector",
        .setup = TRIL_SETUP,
        .log_prob =
            "-(df + n) / 2 * log1p(quadratic(scale_tril, x - loc) / df)"
            " - (half_log_det + n / 2 * log(df * pi) + betaln(df / 2, n / 2) - lgamma(n / 2))",
        .sample =
            "half = column(df / 2); loc + matvec(scale_tril, normal()) * sqrt(half / gamma(half))",
        .mean = "where(column(df) > 1, loc, inf)",
        .variance =
            "v = column(df); where(v > 2, sum(scale_tril^2) * v / (v - 2), where(v > 1, inf, nan))",
        .entropy =
            "half_log_det + n / 2 * log(df * pi) - log_rising(df / 2, n / 2)"
            " + (df + n) / 2 * (log1p(n / df) + digamma_gap(df / 2) - digamma_gap((df + n) / 2))",
    },
    /* By Woodbury's identity, so that the covariance is never formed. The distance is a sum of
     * squares at the likeliest factors z, as the identity's own two terms cancel. */
    {
        "low_rank_multivariate_normal",
        "loc:real_vector cov_factor:real_matrix cov_diag:positive_vector",
        "real_vector",
        .setup =
            "weighted = transpose(cov_factor) / row(cov_diag); core = matmul(weighted, cov_factor);"
            "L = cholesky(core + eye_like(core)); n = length(like);"
            "half_log_det = sum(log(diagonal(L))) + sum(log(cov_diag + like)) / 2;",
        .log_prob = "r = x - loc; M = solve_matrix(L, eye_like(L));"
                    "z = matvec(transpose(M), matvec(M, matvec(weighted, r)));"
                    "-0.5 * (sum((r - matvec(cov_factor, z))^2 / cov_diag) + sum(z^2))"
                    " - (half_log_det + n * log_2pi / 2)",
        .sample = "loc + matvec(cov_factor, normal_like(cov_factor)) + sqrt(cov_diag) * normal()",
        .mean = "loc",
        .variance = "sum(cov_factor^2) + cov_diag",
        .entropy = "half_log_det + n * (log_2pi + 1) / 2",
    },
    {
        "gaussian_random_walk",
        "scale:positive",
        "real_vector",
        .log_prob = "steps = x - but_last(join(0, x));"
                    "-0.5 * sum(steps^2) / scale^2 - length(x) * (log(scale) + log_2pi / 2)",
        .sample = "column(scale) * cumsum(normal())",
        .mean = "0",
        .variance = "column(scale^2) * (positions(like) + 1)",
    },
    /* The precision is conditional_precision (D - correlation adj_matrix), for the degrees D. The
     * eigenvalues depend on the graph alone, so a fit computes them once. */
    {
        "car",
        "loc:real_vector correlation:open_correlation conditional_precision:positive"
        " adj_matrix:real_matrix",
        "real_vector",
        .setup = "degrees = sum(adj_matrix); root = sqrt(degrees);",
        .log_prob = "r = x - loc; spectrum = eigenvalues(adj_matrix / (column(root) * row(root)));"
                    "log_det = sum(log1p(-column(correlation) * spectrum)) + sum(log(degrees));"
                    "quadratic = sum(degrees * r^2) - correlation * sum(r * matvec(adj_matrix, r));"
                    "(log_det + length(like) * (log(conditional_precision) - log_2pi)"
                    " - conditional_precision * quadratic) / 2",
        .sample = CAR_FACTOR "loc + matvec(M, normal())",
        .mean = "loc",
        .variance = CAR_FACTOR "sum(M^2)",
    },
    {
        "zero_sum_normal",
        "scale:positive",
        "zero_sum",
        .log_prob = "-0.5 * sum(x^2) / scale^2 - (length(x) - 1) * (log(scale) + log_2pi / 2)",
        .sample = "z = normal(); column(scale) * (z - column(sum(z)) / length(z))",
        .mean = "0",
        .variance = "column(scale^2) * (1 - 1 / length(like))",
    },
    {
        "lkj_cholesky",
        "concentration:positive",
        "corr_cholesky",
        .setup = LKJ_SETUP,
        .log_prob = "sum((2 * eta - 2) * log(diagonal(x))) - log_volume",
        .sample = LKJ_DRAW "L",
    },
    {
        "lkj",
        "concentration:positive",
        "corr_matrix",
        .setup = LKJ_SETUP,
        .log_prob = "2 * (concentration - 1) * sum(log(diagonal(cholesky(x)))) - log_volume",
        .sample = LKJ_DRAW "matmul(L, transpose(L))",
        .mean = "eye_like(like)",
    },
    {
        "wishart",
        WISHART_PARAMETERS,
        "positive_definite",
        .setup = WISHART_SETUP,
        .log_prob = "L = cholesky(x);" WISHART_DENSITY,
        .sample = "L = matmul(scale_tril, " BARTLETT "); matmul(L, transpose(L))",
        .mean = "df * S",
        .variance = "df * (S^2 + column(diagonal(S)) * row(diagonal(S)))",
        .entropy =
            "shared_entropy + (sum((n - 1 - i) * digamma(halves)) + n * (n + 1) * log_2) / 2",
    },
    {
        "wishart_cholesky",
        WISHART_PARAMETERS,
        "lower_cholesky",
        .setup = WISHART_SETUP,
        .log_prob = "L = x;" WISHART_DENSITY " + " LOG_FACTOR_SLOPE,
        .sample = "matmul(scale_tril, " BARTLETT ")",
        .mean = "matmul(scale_tril, diagonal_matrix(sqrt(2) * exp(log_rising(halves, 0.5))))",
        .variance = "spread = where(halves > 300, 0.5 - (1 + 1 / (4 * halves)) / (16 * halves),"
                    "               2 * (halves - exp(2 * log_rising(halves, 0.5))));"
                    "matmul(scale_tril^2, below(like + 1) + diagonal_matrix(spread))",
        .is_delicate = true,
    },
    {
        "inverse_wishart",
        WISHART_PARAMETERS,
        "positive_definite",
        .setup = WISHART_SETUP "k = df - n;",
        .log_prob = "L = cholesky(x);" INVERSE_WISHART_DENSITY,
        .sample = "M = solve_matrix(" BARTLETT ", transpose(scale_tril)); matmul(transpose(M), M)",
        .mean = "where(k > 1, S / (k - 1), nan)",
        .variance =
            "where(k > 3, ((k + 1) * S^2 + (k - 1) * column(diagonal(S)) * row(diagonal(S)))"
            "             / (k * (k - 1)^2 * (k - 3)), nan)",
        .entropy =
            "shared_entropy - (sum((n + 3 + i) * digamma(halves)) + n * (n + 1) * log_2) / 2",
    },
    {
        "inverse_wishart_cholesky",
        WISHART_PARAMETERS,
        "lower_cholesky",
        .setup = WISHART_SETUP,
        .log_prob = "L = x;" INVERSE_WISHART_DENSITY " + " LOG_FACTOR_SLOPE,
        /* Reversed, Bartlett's factor is that of a product of upper triangles. */
        .sample = "A = transpose(reversed(" BARTLETT
                  ")); matmul(scale_tril, solve_matrix(A, eye_like(like)))",
    },
    /* The density is an integral along the ray, taken where its integrand is not negligible. */
    {
        "projected_normal",
        "concentration:real_vector",
        "sphere",
        .log_prob =
            "n = length(like); t = sum(concentration * x); root = sqrt(t^2 + 4 * (n - 1));"
            "mode = constant(where(t > 0, (t + root) / 2, 2 * (n - 1) / (root - t + tiny)));"
            "back = min(mode, 9); span = back + constant(9 / max(1, -t / (5 + sqrt(n))));"
            "d = column(span) * nodes() - column(back);"
            "u = column(mode - back) + column(span) * nodes();"
            "terms = xlogy(n - 1, u) - d * (d / 2 + column(mode - t)) + log(node_weights());"
            "logsumexp(terms) + log(span) - (mode - t)^2 / 2"
            " - sum((concentration - column(t) * x)^2) / 2 - n * log_2pi / 2",
        .sample = "unit_vector(concentration + normal())",
        .mean = "unit_vector(concentration)",
    },
    {.name = NULL},
};
