/* The small problems that factorisations end in. Included once for each ELEMENT, with NAME(x). */

typedef ELEMENT NAME(vector) __attribute__((vector_size(16), aligned(4), may_alias));
#define VECTOR NAME(vector)
#define LANES ((int64_t)(16 / sizeof(ELEMENT)))
#define AT(a, i, j) ((ELEMENT *)(a).data)[(i) * (a).row_step + (j) * (a).column_step]

static inline ELEMENT NAME(dot)(const ELEMENT *x, const ELEMENT *y, int64_t n) {
    VECTOR even = {0}, odd = {0};
    int64_t i = 0;
    for (; i + 2 * LANES <= n; i += 2 * LANES) {
        even += *(const VECTOR *)(x + i) * *(const VECTOR *)(y + i);
        odd += *(const VECTOR *)(x + i + LANES) * *(const VECTOR *)(y + i + LANES);
    }
    ELEMENT sum = 0;
    for (; i < n; i++)
        sum += x[i] * y[i];
    even += odd;
    for (int lane = 0; lane < LANES; lane++)
        sum += even[lane];
    return sum;
}

/* y -= factor x */
static inline void NAME(subtract)(ELEMENT *y, ELEMENT factor, const ELEMENT *x, int64_t n) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES)
        *(VECTOR *)(y + i) -= factor * *(const VECTOR *)(x + i);
    for (; i < n; i++)
        y[i] -= factor * x[i];
}

/* One contiguous right-hand side. It walks a along whichever of its axes is contiguous. */
static void NAME(solve_vector)(ebb_matrix a, void *vector, bool upper, bool unit) {
    ELEMENT *x = vector;
    int64_t n = a.rows;
    for (int64_t step = 0; step < n; step++) {
        int64_t i = upper ? n - 1 - step : step;
        int64_t solved = upper ? i + 1 : 0, unsolved = upper ? 0 : i + 1;
        if (a.column_step == 1)
            x[i] -= NAME(dot)(&AT(a, i, 0) + solved, x + solved, step);
        if (!unit)
            x[i] /= AT(a, i, i);
        if (a.column_step != 1)
            NAME(subtract)(x + unsolved, x[i], &AT(a, 0, i) + unsolved, n - 1 - step);
    }
}

/* At most LEAF rows. Columns are copied out a few at a time, and solved side by side. */
static void NAME(solve_leaf)(ebb_matrix a, ebb_matrix b, bool upper, bool unit) {
    enum { VECTORS = 4 };
    union {
        VECTOR vectors[LEAF][VECTORS];
        ELEMENT elements[LEAF][VECTORS * LANES];
    } x;
    int64_t n = a.rows;
    for (int64_t first = 0; first < b.columns; first += VECTORS * LANES) {
        int64_t width = smaller(VECTORS * LANES, b.columns - first);
        if (width < VECTORS * LANES)
            memset(&x, 0, sizeof x);
        for (int64_t i = 0; i < n; i++)
            for (int64_t j = 0; j < width; j++)
                x.elements[i][j] = AT(b, i, first + j);
        for (int64_t step = 0; step < n; step++) {
            int64_t i = upper ? n - 1 - step : step;
            VECTOR row[VECTORS];
            memcpy(row, x.vectors[i], sizeof row);
            for (int64_t k = upper ? i + 1 : 0, stop = k + step; k < stop; k++) {
                ELEMENT factor = AT(a, i, k);
                _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; v++) row[v] -=
                    factor * x.vectors[k][v];
            }
            ELEMENT pivot = unit ? 1 : AT(a, i, i);
            _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; v++) x.vectors[i][v] =
                row[v] / pivot;
            for (int64_t j = 0; j < width; j++)
                AT(b, i, first + j) = x.elements[i][j];
        }
    }
}

/* Returns the first pivot that is not positive, or -1. */
static int64_t NAME(cholesky_leaf)(ebb_matrix a) {
    int64_t failed = -1;
    for (int64_t j = 0; j < a.rows; j++) {
        ELEMENT *row = &AT(a, j, 0);
        ELEMENT pivot = row[j] - NAME(dot)(row, row, j);
        if (!(pivot > 0) && failed < 0)
            failed = j;
        row[j] = failed < 0 ? (ELEMENT)sqrt((double)pivot) : (ELEMENT)NAN;
        for (int64_t i = j + 1; i < a.rows; i++)
            AT(a, i, j) = (AT(a, i, j) - NAME(dot)(&AT(a, i, 0), row, j)) / row[j];
    }
    return failed;
}

/* Eliminates columns `first` to `stop` - 1, updating only those, but swapping whole rows. */
static void NAME(lu_leaf)(ebb_matrix a, int64_t first, int64_t stop, int32_t *pivots) {
    for (int64_t j = first; j < stop; j++) {
        int64_t best = j;
        for (int64_t i = j + 1; i < a.rows; i++)
            if (fabs((double)AT(a, i, j)) > fabs((double)AT(a, best, j)))
                best = i;
        pivots[j] = (int32_t)best;
        for (int64_t k = 0; best != j && k < a.columns; k++) {
            ELEMENT moved = AT(a, j, k);
            AT(a, j, k) = AT(a, best, k);
            AT(a, best, k) = moved;
        }
        for (int64_t i = j + 1; AT(a, j, j) != 0 && i < a.rows; i++) {
            AT(a, i, j) /= AT(a, j, j);
            NAME(subtract)(&AT(a, i, j) + 1, AT(a, i, j), &AT(a, j, j) + 1, stop - j - 1);
        }
    }
}

static void NAME(copy)(ebb_matrix to, ebb_matrix from) {
    for (int64_t i = 0; i < to.rows; i++)
        for (int64_t j = 0; j < to.columns; j++)
            AT(to, i, j) = AT(from, i, j);
}

static void NAME(add_to_diagonal)(ebb_matrix a, double value) {
    for (int64_t i = 0; i < a.rows && i < a.columns; i++)
        AT(a, i, i) += (ELEMENT)value;
}

#undef VECTOR
#undef LANES
#undef AT
#undef NAME
#undef ELEMENT
