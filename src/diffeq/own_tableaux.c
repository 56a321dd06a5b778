/* The caller's tableaux, in the forms that the steppers take. */
#include <math.h>
#include <string.h>

#include "diffeq/step.h"

/* Copies it into stages from `first` on. Returns whether its weights are sound. */
static bool take_rows(ebb_graph *g, const ebb_ode_tableau *given, int first, ebb_tableau *m) {
    const double *entry = given->a;
    double total = 0;
    m->stages = first + given->stages;
    for (int i = first; i < m->stages; i++) {
        m->c[i] = given->diagonal ? given->diagonal[i - first] : 0;
        for (int j = first; j < i; j++)
            m->c[i] += m->a[i][j] = *entry++;
        total += m->b[i] = given->b[i - first];
        m->e[i] = given->e ? given->e[i - first] : 0;
    }
    int last = m->stages - 1;
    m->fsal = m->b[last] == (given->diagonal ? given->diagonal[last - first] : 0);
    for (int j = 0; j < last; j++)
        m->fsal &= m->a[last][j] == m->b[j];
    if (!(fabs(total - 1) < 1e-5))
        ebb_graph_fail(g, EBB_ERR_VALUE, "the weights of a tableau must sum to 1, not %g", total);
    return !ebb_graph_failed(g);
}

static void add_last_stage(ebb_tableau *m) {
    memcpy(m->a[m->stages], m->b, sizeof m->b);
    m->c[m->stages++] = 1;
    m->fsal = true;
}

typedef struct {
    ebb_tableau method, nonstiff;
    ebb_stage_row shares, link[EBB_MAX_STAGES];
} implicit_tableau;

/* The stepper wants an explicit first stage, and a last one at the step's end, so any that is
 * missing is added with no weight. */
static const ebb_tableau *as_esdirk(ebb_graph *g, const ebb_ode_tableau *given) {
    implicit_tableau *all = ebb_graph_alloc(g, 1, sizeof *all);
    int first = given->diagonal[0] != 0;
    if (!all || !take_rows(g, given, first, &all->method) ||
        (given->nonstiff && !take_rows(g, given->nonstiff, first, &all->nonstiff)))
        return NULL;
    ebb_tableau *m = &all->method;
    if (!m->fsal && given->nonstiff)
        add_last_stage(&all->nonstiff);
    if (!m->fsal)
        add_last_stage(m);
    for (int i = 0; i < given->stages; i++)
        m->gamma = fmax(m->gamma, given->diagonal[i]);
    for (int i = 1; i < m->stages; i++) {
        all->link[i][i - 1] = 1;
        all->shares[i] = i - first < given->stages ? given->diagonal[i - first] / m->gamma : 0;
        m->shares = all->shares[i] == 1 ? m->shares : all->shares;
    }
    m->link = (const ebb_stage_row *)all->link;
    if (given->nonstiff) {
        m->explicit_a = (const ebb_stage_row *)all->nonstiff.a;
        m->explicit_b = all->nonstiff.b;
        m->explicit_c = all->nonstiff.c;
        m->explicit_e = all->nonstiff.e;
    }
    if (!(m->gamma > 0))
        ebb_graph_fail(g, EBB_ERR_VALUE, "the diagonal of a tableau needs a positive entry");
    return ebb_graph_failed(g) ? NULL : m;
}

static bool is_complete(const ebb_ode_tableau *given, bool is_implicit) {
    return given && given->size == sizeof *given && (given->a || given->stages == 1) && given->b &&
           given->stages >= 2 - is_implicit && given->stages <= EBB_MAX_STAGES - 2 * is_implicit;
}

const ebb_tableau *ebb_ode_adopt_tableau(ebb_graph *g, const ebb_ode_tableau *given) {
    const ebb_ode_tableau *other = given ? given->nonstiff : NULL;
    if (!is_complete(given, given && given->diagonal))
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "a tableau needs a, b and from 2 to %d stages, or 1 to %d if it is implicit",
                       EBB_MAX_STAGES, EBB_MAX_STAGES - 2);
    else if (other && !(is_complete(other, true) && given->diagonal && !other->diagonal &&
                        other->stages == given->stages))
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "a nonstiff tableau must be explicit, beside an implicit one of its size");
    else if (given->diagonal)
        return as_esdirk(g, given);
    ebb_tableau *m = ebb_graph_failed(g) ? NULL : ebb_graph_alloc(g, 1, sizeof *m);
    return m && take_rows(g, given, 0, m) ? m : NULL;
}
