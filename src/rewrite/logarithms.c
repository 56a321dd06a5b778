#include "rewrite/logarithms.h"

#include "graph/prims.h"
#include "rewrite/producers.h"
#include "rewrite/thresholds.h"

/* factor * exp(exponent). Either may be no value, for 1 and for 0. */
typedef struct {
    ebb_val factor, exponent;
} exponential;

static exponential as_exponential(ebb_graph *g, ebb_val x, int depth) {
    if (ebb_made_by(g, x, EBB_OP_EXP))
        return (exponential){EBB_NONE, ebb_operand(g, x, 0)};
    bool divides = ebb_made_by(g, x, EBB_OP_DIV);
    if (depth == 0 || !(divides || ebb_made_by(g, x, EBB_OP_MUL)))
        return (exponential){x, EBB_NONE};
    exponential a = as_exponential(g, ebb_operand(g, x, 0), depth - 1);
    exponential b = as_exponential(g, ebb_operand(g, x, 1), depth - 1);
    if (ebb_is_none(a.exponent) && ebb_is_none(b.exponent))
        return (exponential){x, EBB_NONE};
    a.exponent = ebb_tan_add(g, a.exponent, divides ? ebb_tan_neg(g, b.exponent) : b.exponent);
    if (!ebb_is_none(b.factor)) {
        a.factor = ebb_is_none(a.factor) ? ebb_number_like(g, x, 1) : a.factor;
        a.factor = divides ? ebb_div(g, a.factor, b.factor) : ebb_mul(g, a.factor, b.factor);
    }
    return a;
}

ebb_val ebb_short_log(ebb_graph *g, ebb_val x) {
    ebb_val radicand = ebb_radicand_of(g, x);
    if (!ebb_is_none(radicand))
        return ebb_scale(g, ebb_log(g, radicand), 0.5);
    exponential e = as_exponential(g, x, DEEPEST_EXPONENTIAL);
    return ebb_tan_add(g, ebb_is_none(e.factor) ? EBB_NONE : ebb_log(g, e.factor), e.exponent);
}
