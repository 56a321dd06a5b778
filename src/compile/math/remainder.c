/* The remainder of floats, which is exact. */
#include "compile/math/emitter.h"

/* Of numbers that are not negative, and whose quotient the format holds to the unit. */
static lir_ref short_remainder(emitter e, lir_ref x, lir_ref y) {
    lir_ref quotient = ebb_lir_round(e.b, LIR_DOWN, binary(e, LIR_DIV, x, y));
    lir_ref r = sub_product(e, x, quotient, y);
    r = ebb_lir_select(e.b, with_number(e, LIR_LT, r, 0), binary(e, LIR_ADD, r, y), r);
    return ebb_lir_select(e.b, binary(e, LIR_LE, y, x), r, x);
}

/* Long division, with digits nearly as long as the format's fraction, so one round is the rule. The
 * divisor moves up a digit in each round until it reaches the number, and then down again. */
lir_ref ebb_emit_fmod(emitter e, lir_ref x, lir_ref y) {
    lir_builder *b = e.b;
    double base = ldexp(1, e.format->fraction_bits - 1);
    lir_ref a = magnitude(e, x), least = magnitude(e, y);
    lir_ref defined = binary(e, LIR_AND, with_number(e, LIR_LT, a, INFINITY), exceeds(e, least, 0));
    lir_ref rest = ebb_lir_var(b, e.format->real, ebb_lir_lanes(b, defined));
    lir_ref divisor = ebb_lir_var(b, e.format->real, ebb_lir_lanes(b, defined));
    ebb_lir_set(b, rest, keep_if(e, defined, a, NAN));
    ebb_lir_set(b, divisor, least);
    ebb_lir_loop(b);
    lir_ref r = ebb_lir_get(b, rest), d = ebb_lir_get(b, divisor);
    lir_ref raised = with_number(e, LIR_MUL, d, base), rises = binary(e, LIR_LT, raised, r);
    r = ebb_lir_select(b, rises, r, short_remainder(e, r, d));
    ebb_lir_set(b, rest, r);
    lir_ref unfinished = ebb_lir_unary(b, LIR_ANY, binary(e, LIR_LE, least, r));
    ebb_lir_break_if(b, ebb_lir_unary(b, LIR_NOT, unfinished));
    lir_ref lowered = binary(e, LIR_MAX, with_number(e, LIR_MUL, d, 1 / base), least);
    ebb_lir_set(b, divisor, ebb_lir_select(b, rises, raised, lowered));
    ebb_lir_end(b);
    return flip_sign(e, ebb_lir_get(b, rest), x);
}
