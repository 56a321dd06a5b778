/* Writing at indices that are data. One that is out of range writes nothing. */
#include "compile/lower/access.h"
#include "compile/lower/element.h"
#include "compile/lower/steps.h"
#include "compile/lower/writes.h"
#include "rewrite/bounds.h"

typedef struct {
    loop_nest nest;
    frame *f;
    const ebb_node *node;
    place to;
    lir_ref *scalars; /* Changed instead of `to`, if set. */
    bool takes_turns; /* `to` holds the copies. */
} scatter_loop;

static lir_ref is_within(lowering *lw, lir_ref index, ebb_bounds known, int64_t length) {
    lir_builder *b = lw->b;
    if (known.lowest >= 0)
        return ebb_lir_binary(b, LIR_LT, index, ebb_index_constant(lw, length));
    lir_ref room = ebb_lir_binary(b, LIR_SUB, ebb_index_constant(lw, length - 1), index);
    lir_ref signs = ebb_lir_binary(b, LIR_OR, index, room);
    return ebb_lir_binary(b, LIR_LE, ebb_index_constant(lw, 0), signs);
}

static void visit_scatter(loop_nest *nest, const position *at) {
    const scatter_loop *scatter = (scatter_loop *)nest;
    lowering *lw = nest->lw;
    const ebb_node *node = scatter->node;
    ebb_combine how = (ebb_combine)node->params[0];
    int nindices = (int)node->nin - 2;
    position target;
    ebb_new_position(lw, &target);
    lir_ref inside = ebb_lir_int(lw->b, EBB_BOOL, 1);
    for (int axis = 0; axis < node->type.rank; axis++) {
        if (axis >= nindices) {
            target.axis[axis] = at->axis[nest->first_vector + axis - nindices];
            continue;
        }
        lir_ref wanted = ebb_element(scatter->f, node->in[axis + 2], at);
        wanted = ebb_lir_convert(lw->b, EBB_I64, wanted);
        int64_t length = node->type.shape[axis];
        /* Members' lanes cannot branch apart, so theirs must be safe to read either way. */
        target.axis[axis] = lw->members > 1 || scatter->scalars
                                ? ebb_clamped(lw, wanted, 0, length - 1)
                                : ebb_coord_of(lw, wanted);
        ebb_bounds known = ebb_bounds_of(scatter->f->body, node->in[axis + 2]);
        inside = ebb_lir_binary(lw->b, LIR_AND, inside, is_within(lw, wanted, known, length));
    }
    coord where = ebb_flatten(lw, &target, node->type);
    if (scatter->takes_turns) {
        lir_ref term = ebb_coord_value(lw, ebb_flatten(lw, at, nest->type));
        lir_ref turn =
            ebb_lir_binary(lw->b, LIR_AND, term, ebb_index_constant(lw, SCATTER_COPIES - 1));
        where = ebb_coord_add(lw, where, ebb_coord_of(lw, turn), ebb_type_size(node->type));
    }
    lir_ref x = ebb_element(scatter->f, node->in[1], at);
    if (scatter->scalars) {
        ebb_put_scalar(lw, scatter->scalars, ebb_type_size(node->type), where, inside, x, how);
        return;
    }
    if (ebb_lir_lanes(lw->b, inside) == 1) {
        ebb_lir_if(lw->b, inside);
        ebb_put(lw, scatter->to, where, x, how);
        ebb_lir_end(lw->b);
    } else {
        lir_ref old = ebb_load(lw, scatter->to, where, 0);
        x = ebb_lir_select(lw->b, inside, ebb_combined(lw, how, old, x), old);
        ebb_store(lw, scatter->to, where, x);
    }
}

static void scatter_one_by_one(scatter_loop *scatter) {
    lowering *lw = scatter->nest.lw;
    ebb_type type = scatter->nest.type;
    reading outer = ebb_begin_reading(lw);
    for (int64_t n = 0; n < ebb_type_size(type); n++) {
        position at;
        ebb_new_position(lw, &at);
        ebb_unflatten(lw, ebb_fixed(n), type, at.axis);
        visit_scatter(&scatter->nest, &at);
    }
    ebb_end_reading(lw, outer);
}

static bool has_constant_indices(const frame *f, const ebb_node *node) {
    int64_t unused = 0;
    for (uint32_t i = 2; i < node->nin; i++)
        for (int64_t n = 0; n < f->plan.nodes[node->in[i]].size; n++)
            if (!ebb_lir_known_int(f->lw->b, f->nodes[node->in[i]].value.scalars[n], &unused))
                return false;
    return true;
}

static bool is_worth_copies(const scatter_loop *scatter) {
    const ebb_node *node = scatter->node;
    int64_t size = ebb_type_size(node->type);
    return scatter->nest.lw->members == 1 && node->params[0] == EBB_COMBINE_ADD &&
           ebb_is_float(node->type.dtype) &&
           scatter->nest.first_vector == scatter->nest.type.rank && size <= LARGEST_COPIED_TARGET &&
           ebb_type_size(scatter->nest.type) >= FEWEST_TERMS_FOR_COPIES * (size + SCATTER_COPIES);
}

static void scatter_in_turns(scatter_loop *scatter) {
    lowering *lw = scatter->nest.lw;
    int64_t size = ebb_type_size(scatter->node->type);
    place to = scatter->to, copies = ebb_new_place(lw, to.dtype, SCATTER_COPIES * size);
    ebb_fill(lw, copies, ebb_lir_float(lw->b, to.dtype, -0.0), SCATTER_COPIES * size);
    ebb_copy(lw, copies, (value){.at = to}, size, EBB_COMBINE_SET);
    scatter->to = copies;
    scatter->takes_turns = true;
    ebb_emit_nest(&scatter->nest);
    ebb_combine_parts(lw, to, copies, SCATTER_COPIES, size, EBB_COMBINE_ADD);
    ebb_drop_reader(copies);
    scatter->to = to;
}

void ebb_lower_scatter(frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    const node_plan *plan = &f->plan.nodes[index], *updates = &f->plan.nodes[node->in[1]];
    scatter_loop scatter = {.nest = ebb_nest_over(f, node->in[1]), .f = f, .node = node};
    scatter.nest.flat = false;
    scatter.nest.seams = UINT32_MAX;
    scatter.nest.across = 0;
    scatter.nest.first_vector = scatter.nest.type.rank - (node->type.rank - ((int)node->nin - 2));
    scatter.nest.visit = visit_scatter;
    if (plan->small && updates->small &&
        (plan->size * updates->size <= EBB_MOST_SELECTS || has_constant_indices(f, node)))
        scatter.scalars = f->nodes[index].value.scalars = ebb_copy_of_scalars(f, node->in[0]);
    else
        scatter.to = ebb_claim(f, node->in[0], index);
    if (plan->size && updates->small) {
        scatter_one_by_one(&scatter);
    } else if (plan->size) {
        ebb_shape_nest(&scatter.nest);
        if (is_worth_copies(&scatter))
            scatter_in_turns(&scatter);
        else
            ebb_emit_nest(&scatter.nest);
    }
    if (!scatter.scalars)
        ebb_define(f, index, scatter.to);
}
