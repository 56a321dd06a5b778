/* Booleans: comparisons, logic, and what they choose. */
#include "backend/x86/select.h"

static mir_test test_any(selector *s, lir_ref x) {
    int width = made_width(s, x);
    const mir_ref *in = ebb_mir_form(s, x, width);
    return width == FORM_BIT ? is_nonzero(s, 4, *in)
                             : ebb_x86_test_mask(s, in, width, s->code[x].lanes);
}

/* A comparison is made again where it is used, unless it was lifted out of this loop. */
mir_test ebb_x86_test(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x], *operand = &s->code[ins->a];
    if (x < s->lir_loop)
        return test_any(s, x);
    if (ins->op == LIR_ANY)
        return test_any(s, ins->a);
    if (is_comparison(ins) && in_general_register(operand))
        return ebb_x86_compare_integers(s, (lir_op)ins->op, ins->a, ins->b);
    if (ins->op != LIR_LT && ins->op != LIR_LE)
        return test_any(s, x);
    /* Swapped, because a NaN compares as below. */
    mir_ref flags = ebb_x86_binary(s, X86_VUCOMISS + (operand->type == EBB_F64), 16,
                                   *parts_of(s, ins->b), *parts_of(s, ins->a));
    return (mir_test){flags, ins->op == LIR_LT ? CC_ABOVE : CC_ABOVE_EQUAL};
}

static mir_ref bit_of(selector *s, const lir_ins *ins) {
    if (ins->op == LIR_ANY || is_comparison(ins)) {
        mir_ref zero = ebb_mir_integer(s, 0);
        mir_test test = ins->op == LIR_ANY
                            ? test_any(s, ins->a)
                            : ebb_x86_compare_integers(s, (lir_op)ins->op, ins->a, ins->b);
        return with_imm(s, ebb_x86_node(s, X86_SETO, 4, zero, test.flags, 0), test.condition);
    }
    mir_ref a = *ebb_mir_form(s, ins->a, FORM_BIT);
    if (ins->op == LIR_NOT)
        return by_immediate(s, X86_XOR_IMM, 4, a, 1);
    static const uint16_t logic[] = {X86_AND, X86_OR, X86_XOR};
    return ebb_x86_binary(s, logic[ins->op - LIR_AND], 4, a, *ebb_mir_form(s, ins->b, FORM_BIT));
}

static bool asks_for_nan(const selector *s, lir_ref x, int width) {
    const lir_ins *ins = &s->code[x];
    return ins->op == LIR_NE && ins->a == ins->b && x > s->lir_loop &&
           s->code[ins->a].type == (width == 8 ? EBB_F64 : EBB_F32);
}

static mir_ref logic_part(selector *s, const lir_ins *ins, int width, int i) {
    static const uint16_t logic[2][4] = {{X86_VANDPS, X86_VORPS, X86_VXORPS, X86_VANDNPS},
                                         {X86_KANDW, X86_KORW, X86_KXORW, X86_KANDNW}};
    int size = vector_size(s, width, ins->lanes);
    if (ins->op == LIR_NOT)
        return ebb_x86_invert(s, size, ebb_mir_form(s, ins->a, width)[i]);
    if (ins->op == LIR_OR && asks_for_nan(s, ins->a, width) && asks_for_nan(s, ins->b, width)) {
        enum { UNORDERED = 3 };
        lir_ref x = s->code[ins->a].a, y = s->code[ins->b].a;
        return with_imm(
            s, ebb_x86_compare(s, LIR_NE, &s->code[x], parts_of(s, x)[i], parts_of(s, y)[i]),
            UNORDERED);
    }
    lir_ref first = 0, second = 0;
    int op = logic[has_avx512(s)][ebb_mir_and_not(s, ins, &first, &second) ? 3 : ins->op - LIR_AND];
    mir_ref a = ebb_mir_form(s, first, width)[i];
    return ebb_x86_binary(s, op, has_avx512(s) ? 0 : size, a, ebb_mir_form(s, second, width)[i]);
}

void ebb_x86_select_bool(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    int width = made_width(s, x);
    mir_ref *out = ebb_mir_define_form(s, x, width);
    if (width == FORM_BIT)
        *out = bit_of(s, ins);
    for (int i = 0; i < count_parts(s, width, ins->lanes); i++)
        out[i] = is_comparison(ins)
                     ? ebb_x86_compare(s, (lir_op)ins->op, &s->code[ins->a], parts_of(s, ins->a)[i],
                                       parts_of(s, ins->b)[i])
                     : logic_part(s, ins, width, i);
}

void ebb_x86_select_choice(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    int width = made_width(s, x), size = vector_size(s, width, ins->lanes);
    const mir_ref *yes = NULL, *no = NULL;
    lir_ref condition = ebb_mir_sides(s, x, &yes, &no);
    mir_ref *out = result_parts(s, x, width);
    if (in_general_register(ins)) {
        *out = ebb_x86_choose(s, width == 8 ? 8 : 4, ebb_mir_test(s, condition), *yes, *no);
        return;
    }
    const mir_ref *mask = ebb_mir_form(s, condition, width);
    for (int i = 0; i < count_parts(s, width, ins->lanes); i++)
        out[i] = ebb_x86_blend(s, width, size, mask[i], yes[i], no[i]);
}
