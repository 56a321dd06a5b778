/* The forms of booleans. */
#include "backend/machine/select.h"

/* A bool's parts start with a word for each form: 0, or 1 + the block in which it was made. */
static mir_ref *made_in(const selector *s, lir_ref x, int form) {
    return &parts_of(s, x)[form / 4];
}

static mir_ref *form_parts(const selector *s, lir_ref x, int form) {
    return &parts_of(s, x)[form == FORM_BIT ? 3
                           : form == 4      ? 4
                                            : 4 + count_parts(s, 4, LIR_MAX_LANES)];
}

static bool has_form(const selector *s, lir_ref x, int form) {
    mir_ref block = *made_in(s, x, form);
    return block && !s->nodes[block - 1].imm; /* A block learns its end when it closes. */
}

mir_ref *ebb_mir_define_form(selector *s, lir_ref x, int form) {
    *made_in(s, x, form) = s->block + 1;
    return form_parts(s, x, form);
}

static int shared_form(const selector *s, lir_ref x, lir_ref y, int lanes) {
    int first = s->values[x].form, second = s->values[y].form;
    if (first == FORM_ANY || second == FORM_ANY)
        return first == FORM_ANY ? second : first;
    if (first == second)
        return first;
    return lanes == 1 ? FORM_BIT : 4;
}

int ebb_mir_natural_form(const selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    if (is_comparison(ins))
        return in_general_register(&s->code[ins->a]) ? FORM_BIT
                                                     : lir_element_bytes(s->code[ins->a].type);
    switch (ins->op) {
    case LIR_NOT:
    case LIR_GET: return s->values[ins->a].form;
    case LIR_HALF: return made_width(s, ins->a);
    case LIR_AND:
    case LIR_OR:
    case LIR_XOR: return shared_form(s, ins->a, ins->b, ins->lanes);
    case LIR_JOIN: {
        int form = shared_form(s, ins->a, ins->b, ins->lanes);
        return form == FORM_BIT ? FORM_ANY : form;
    }
    case LIR_SELECT: return ins->lanes == 1 ? FORM_BIT : s->values[ins->a].form;
    case LIR_LOAD:
        if (ins->lanes == 2)
            return 8;
        break;
    default: break;
    }
    return ins->lanes == 1 ? FORM_BIT : FORM_ANY;
}

const mir_ref *ebb_mir_form(selector *s, lir_ref x, int form) {
    if (has_form(s, x, form))
        return form_parts(s, x, form);
    int made = made_width(s, x), lanes = s->code[x].lanes;
    const mir_ref *in = form_parts(s, x, made);
    mir_ref *out = ebb_mir_define_form(s, x, form);
    if (s->code[x].op == LIR_CONST)
        *out = ebb_mir_mask(s, s->code[x].imm, 16);
    else
        s->target->change_form(s, in, made, form, lanes, out);
    return out;
}

mir_test ebb_mir_test(selector *s, lir_ref condition) {
    bool negated = s->code[condition].op == LIR_NOT;
    mir_test test = s->target->test(s, negated ? s->code[condition].a : condition);
    test.condition ^= negated;
    return test;
}

bool ebb_mir_and_not(const selector *s, const lir_ins *ins, lir_ref *first, lir_ref *second) {
    bool swapped = ins->op == LIR_AND && s->code[ins->b].op == LIR_NOT;
    *first = swapped ? ins->b : ins->a;
    *second = swapped ? ins->a : ins->b;
    if (ins->op != LIR_AND || s->code[*first].op != LIR_NOT)
        return false;
    *first = s->code[*first].a;
    return true;
}

lir_ref ebb_mir_sides(selector *s, lir_ref x, const mir_ref **yes, const mir_ref **no) {
    const lir_ins *ins = &s->code[x];
    bool negated = s->code[ins->a].op == LIR_NOT;
    *yes = operand_parts(s, negated ? ins->c : ins->b, made_width(s, x));
    *no = operand_parts(s, negated ? ins->b : ins->c, made_width(s, x));
    return negated ? s->code[ins->a].a : ins->a;
}
