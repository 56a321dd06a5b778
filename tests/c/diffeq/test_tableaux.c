/* Butcher's order conditions, one for each rooted tree, for every tableau and its interpolant. */
#include <math.h>

#include "diffeq/methods.h"
#include "support/testing.h"

enum { MOST_ORDER = 9, MOST_TREES = 500 };

/* A tree's elementary weight at each stage, and its density. */
typedef struct {
    int order, last_child;
    double density;
    ebb_stage_row weight;
} tree;

static double entry(const ebb_tableau *m, int i, int j) {
    return m->a[i][j] + (i == j && i > 0 ? m->gamma : 0);
}

static tree graft(const ebb_tableau *m, const tree *trees, int root, int child) {
    const tree *u = &trees[root], *v = &trees[child];
    tree t = {.order = u->order + v->order, .last_child = child};
    t.density = u->density / u->order * v->density * t.order;
    for (int i = 0; i < m->stages; i++)
        for (int j = 0; j < m->stages; j++)
            t.weight[i] += u->weight[i] * entry(m, i, j) * v->weight[j];
    return t;
}

/* Each tree comes once, since children are grafted in the order of their numbers. */
static int grow_trees(const ebb_tableau *m, tree *trees) {
    int count = 1;
    trees[0] = (tree){.order = 1, .density = 1};
    for (int i = 0; i < m->stages; i++)
        trees[0].weight[i] = 1;
    for (int order = 2; order <= MOST_ORDER; order++)
        for (int root = 0, known = count; root < known; root++)
            for (int child = trees[root].last_child; child < known; child++)
                if (trees[root].order + trees[child].order == order)
                    trees[count++] = graft(m, trees, root, child);
    return count;
}

/* The order that weights `b` have for a fraction of the step. */
static int order_of(const ebb_tableau *m, const double *b, double fraction) {
    static tree trees[MOST_TREES];
    int count = grow_trees(m, trees);
    assert_int_equal(count, 486);
    for (int t = 0; t < count; t++) {
        double sum = 0;
        for (int i = 0; i < m->stages; i++)
            sum += b[i] * trees[t].weight[i];
        if (fabs(sum - pow(fraction, trees[t].order) / trees[t].density) > 1e-9)
            return trees[t].order - 1;
    }
    return MOST_ORDER;
}

static void check(const ebb_tableau *m, int order, int embedded_order, int dense_order) {
    ebb_stage_row embedded = {0}, part = {0};
    for (int i = 0; i < m->stages; i++) {
        double row_sum = 0, whole = 0;
        for (int j = 0; j < m->stages; j++)
            row_sum += entry(m, i, j);
        assert_close(row_sum, m->c[i], 1e-13);
        if (m->fsal)
            assert_close(entry(m, m->stages - 1, i), m->b[i], 1e-15);
        embedded[i] = m->b[i] - m->e[i];
        for (int power = 0; power < m->degree; power++) {
            part[i] += m->dense[i][power] * pow(0.3, power + 1);
            whole += m->dense[i][power];
        }
        if (m->degree)
            assert_close(whole, m->b[i], 1e-12);
    }
    assert_int_equal(order_of(m, m->b, 1), order);
    assert_int_equal(order_of(m, embedded, 1), embedded_order);
    assert_int_equal(order_of(m, part, 0.3), dense_order);
}

static void explicit_methods_have_their_orders(void **state) {
    (void)state;
    check(&ebb_euler, 1, 1, 1);
    check(&ebb_heun, 2, 1, 0);
    check(&ebb_midpoint, 2, 1, 0);
    check(&ebb_ralston, 2, 1, 0);
    check(&ebb_bosh3, 3, 2, 0);
    check(&ebb_tsit5, 5, 4, 4);
    check(&ebb_dopri5, 5, 4, 4);
    check(&ebb_dopri8, 8, 7, 5);
}

static void implicit_methods_have_their_orders(void **state) {
    (void)state;
    check(&ebb_implicit_euler, 1, 2, 1);
    check(&ebb_kvaerno3, 3, 2, 0);
    check(&ebb_kvaerno4, 4, 3, 0);
    check(&ebb_kvaerno5, 5, 4, 0);
    check(&ebb_kencarp3, 3, 2, 0);
    check(&ebb_kencarp4, 4, 3, 0);
    check(&ebb_kencarp5, 5, 4, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(explicit_methods_have_their_orders),
        cmocka_unit_test(implicit_methods_have_their_orders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
