/* The walk: constants that the rules read are computed first, in one program, and then every node
 * gets a set of sources for each of its elements. */
#include "analysis/dependence.h"

#include "analysis/sets.h"
#include "analysis/unrolling.h"
#include "base/context.h"
#include "ebbtide/function.h"
#include "transform/carriers.h"

/* A larger constant is not computed just to be read. */
enum { LARGEST_COMPUTED = 1 << 24 };

enum { MOST_ROUNDS = 8 };

struct ebb_dependence {
    ebb_sets sets;
    bool reads_zeros, reaches_an_effect;
    size_t noutputs;
    ebb_set_array outputs[];
};

typedef struct {
    bool is_constant, is_read, is_borrowed;
    uint32_t last_use;
} node_use;

typedef struct {
    ebb_dependence *d;
    const ebb_body *body;
    ebb_node_facts *facts;
    node_use *uses;
} frame;

static void *scratch(ebb_graph *g, size_t count, size_t size) {
    void *block = ebb_calloc(ebb_graph_context(g), EBB_MEM_SCRATCH, count + 1, size);
    ebb_graph_note(g, block ? EBB_OK : EBB_ERR_NOMEM);
    return block;
}

static bool open_frame(frame *f, ebb_dependence *d, const ebb_body *body) {
    *f = (frame){.d = d, .body = body};
    f->facts = scratch(d->sets.g, body->nnodes, sizeof *f->facts);
    f->uses = f->facts ? scratch(d->sets.g, body->nnodes, sizeof *f->uses) : NULL;
    return f->uses;
}

static void forget(frame *f, uint32_t node) {
    if (!f->uses[node].is_borrowed)
        ebb_free(f->facts[node].sets.at);
    ebb_array_release(f->facts[node].value);
    f->facts[node] = (ebb_node_facts){0};
}

static void close_frame(frame *f) {
    for (uint32_t i = 0; f->uses && i < f->body->nnodes; i++)
        forget(f, i);
    ebb_free(f->facts);
    ebb_free(f->uses);
}

static void mark_read(frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    bool is_float = ebb_is_float(node->type.dtype);
    if (is_float && node->prim->op == EBB_OP_BROADCAST)
        mark_read(f, node->in[0]);
    else if (node->prim->op != EBB_OP_LITERAL && node->type.dtype != EBB_STACK)
        f->uses[index].is_read =
            f->uses[index].is_constant && (!is_float || f->d->reads_zeros) &&
            (f->facts[index].value || ebb_type_size(node->type) <= LARGEST_COMPUTED);
}

static void find_uses(frame *f) {
    const ebb_body *body = f->body;
    for (uint32_t i = 0; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        bool is_constant = i < body->ninputs
                               ? f->facts[i].value != NULL
                               : !node->prim->effect && !node->payload && !node->nbodies;
        for (uint32_t k = 0; k < node->nin; k++) {
            is_constant &= f->uses[node->in[k]].is_constant;
            f->uses[node->in[k]].last_use = i;
        }
        f->uses[i].is_constant = is_constant;
        for (uint32_t k = 0; !is_constant && k < node->nin; k++)
            mark_read(f, node->in[k]);
    }
    for (uint32_t k = 0; k < body->noutputs; k++) {
        f->uses[body->outputs[k]].last_use = body->nnodes;
        mark_read(f, body->outputs[k]);
    }
}

static bool is_missing(const frame *f, uint32_t node) {
    return f->uses[node].is_read && !f->facts[node].value;
}

static ebb_status trace_constants(const frame *f, size_t count, ebb_closure **out) {
    const ebb_body *body = f->body;
    ebb_graph *g = NULL;
    ebb_status status = ebb_graph_open(body->ctx, "constants", &g);
    if (status)
        return status;
    ebb_val *values = ebb_graph_alloc(g, body->nnodes + count, sizeof *values);
    ebb_val *results = values ? values + body->nnodes : NULL;
    for (uint32_t i = 0, found = 0; values && i < body->nnodes; i++) {
        if (f->facts[i].value)
            values[i] =
                ebb_convert_like(g, ebb_constant(g, f->facts[i].value), body->nodes[i].type);
        else if (f->uses[i].is_constant && body->nodes[i].prim->op != EBB_OP_RESULT)
            ebb_inline_node(g, body, i, values);
        if (is_missing(f, i))
            results[found++] = values[i];
    }
    return ebb_graph_close(g, results, values ? count : 0, out);
}

static void compute_constants(frame *f) {
    ebb_graph *g = f->d->sets.g;
    size_t count = 0;
    for (uint32_t i = 0; i < f->body->nnodes; i++)
        count += is_missing(f, i);
    ebb_array **arrays = count ? scratch(g, count, sizeof(ebb_array *)) : NULL;
    ebb_closure *program = NULL;
    if (arrays && ebb_graph_note(g, trace_constants(f, count, &program)) &&
        ebb_graph_note(g, ebb_run(program, NULL, NULL, arrays)))
        for (uint32_t i = 0, found = 0; i < f->body->nnodes; i++)
            if (is_missing(f, i))
                f->facts[i].value = arrays[found++];
    ebb_closure_release(program);
    ebb_free(arrays);
}

static void walk(frame *f, ebb_set_array *outputs);

/* Joins to the node's results those of a body, whose operands start at `first`. In a loop, the
 * first `ncarry` of them are those results so far. Returns whether any result grew. */
static bool enter(frame *f, uint32_t index, const ebb_body *body, uint32_t first, uint32_t ncarry) {
    ebb_sets *s = &f->d->sets;
    ebb_set_array *outputs = scratch(s->g, body->noutputs, sizeof *outputs);
    frame inner = {0};
    bool grew = false;
    if (outputs && open_frame(&inner, f->d, body)) {
        for (uint32_t k = 0; k < body->ninputs; k++) {
            inner.facts[k] =
                f->facts[k < ncarry ? index + 1 + k : f->body->nodes[index].in[first + k]];
            if (inner.facts[k].value)
                ebb_array_retain(inner.facts[k].value);
            inner.uses[k].is_borrowed = true;
        }
        walk(&inner, outputs);
    }
    for (uint32_t k = 0; outputs && k < body->noutputs; k++) {
        ebb_set_array *result = &f->facts[index + 1 + k].sets, before = *result;
        int64_t size = ebb_type_size(ebb_body_output_type(body, k));
        *result = ebb_joined_sets(s, before, outputs[k], size);
        for (int64_t i = 0; ncarry && !grew && i < size; i++)
            grew = ebb_set_at(before, i) != ebb_set_at(*result, i);
        ebb_free(before.at);
        ebb_free(outputs[k].at);
    }
    close_frame(&inner);
    ebb_free(outputs);
    return grew;
}

static bool has_sources(const frame *f, uint32_t node) {
    ebb_set_array sets = f->facts[node].sets;
    for (int64_t i = 0, size = sets.at ? ebb_type_size(f->body->nodes[node].type) : 1; i < size;
         i++)
        if (ebb_set_at(sets, i) >= EBB_SET_ALL)
            return true;
    return false;
}

static void set_results(frame *f, uint32_t index, ebb_set set) {
    for (uint32_t k = 0; k < f->body->nodes[index].nresults; k++) {
        ebb_free(f->facts[index + 1 + k].sets.at);
        f->facts[index + 1 + k].sets = (ebb_set_array){.same = set};
    }
}

/* The carries' sets grow until a round adds nothing. False if that does not come soon, or if the
 * number of rounds has sources of its own. */
static bool follow_while(frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    for (uint32_t k = 0; k < node->nresults; k++)
        f->facts[index + 1 + k].sets = ebb_joined_sets(
            &f->d->sets, f->facts[node->in[k]].sets, (ebb_set_array){.same = EBB_SET_ZERO},
            ebb_type_size(f->body->nodes[node->in[k]].type));
    for (int round = 0; round < MOST_ROUNDS && !has_sources(f, index + 1); round++)
        if (!enter(f, index, node->bodies[0], 0, node->nresults))
            return true;
    set_results(f, index, EBB_SET_ZERO);
    return false;
}

/* A map whose members share no sources is simpler than that. */
static bool follow_rows(frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    bool is_apart = node->prim->op == EBB_OP_MAP && node->params[EBB_MAP_NSUMS] == 0, any = false;
    for (uint32_t k = is_apart ? (uint32_t)node->params[EBB_MAP_NXS] : 0; k < node->nin; k++)
        any = any || has_sources(f, node->in[k]);
    ebb_closure *unrolled = any ? ebb_unrolled(f->d->sets.g, f->body, index) : NULL;
    bool is_plain = unrolled && !unrolled->ncaptures;
    if (is_plain) {
        set_results(f, index, EBB_SET_ZERO);
        enter(f, index, unrolled->body, 0, 0);
    }
    ebb_closure_release(unrolled);
    return is_plain;
}

/* Whether nothing but this node has any more use for the sets of its first operand. */
static bool may_take_first(const frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    bool may =
        node->nin && f->uses[node->in[0]].last_use == index && !f->uses[node->in[0]].is_borrowed;
    for (uint32_t k = 1; may && k < node->nin; k++)
        may = node->in[k] != node->in[0];
    return may;
}

static void visit(frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    ebb_opcode op = node->prim->op;
    bool switches = op == EBB_OP_SWITCH;
    for (uint32_t k = 0; ebb_node_has_effect(node) && k < node->nin; k++)
        f->d->reaches_an_effect |= has_sources(f, node->in[k]);
    if (switches || ebb_has_trait(node->prim, EBB_CALLS_ITS_BODY)) {
        bool is_chosen = switches && has_sources(f, node->in[0]);
        set_results(f, index, is_chosen ? ebb_set_at(f->facts[node->in[0]].sets, 0) : EBB_SET_ZERO);
        for (uint32_t b = 0, first = switches; b < node->nbodies;
             first += node->bodies[b++]->ninputs)
            enter(f, index, node->bodies[b], first, 0);
        return;
    }
    if (op == EBB_OP_WHILE ? follow_while(f, index)
                           : (op == EBB_OP_SCAN || op == EBB_OP_MAP) && follow_rows(f, index))
        return;
    uint32_t first = ebb_first_result(f->body, index);
    bool takes = may_take_first(f, index);
    for (uint32_t k = first; k < first + (node->prim->tuple ? node->nresults : 1); k++)
        f->facts[k].sets =
            ebb_sets_of_node(&f->d->sets, f->body, node, f->facts, f->body->nodes[k].type, takes);
    if (takes && f->facts[node->in[0]].sets.at == f->facts[index].sets.at)
        f->facts[node->in[0]].sets.at = NULL;
}

static void walk(frame *f, ebb_set_array *outputs) {
    const ebb_body *body = f->body;
    ebb_sets *s = &f->d->sets;
    find_uses(f);
    compute_constants(f);
    for (uint32_t i = 0; i < body->nnodes && !ebb_graph_failed(s->g); i++) {
        const ebb_node *node = &body->nodes[i];
        ebb_opcode op = node->prim->op;
        if (f->uses[i].is_read && f->d->reads_zeros && !f->uses[i].is_borrowed)
            f->facts[i].sets = ebb_sets_of_constant(s, f->facts[i].value);
        else if (f->uses[i].is_constant && i >= body->ninputs && op != EBB_OP_LITERAL &&
                 op != EBB_OP_BROADCAST)
            f->facts[i].sets.same = EBB_SET_CONSTANT;
        else if (op != EBB_OP_INPUT && op != EBB_OP_RESULT)
            visit(f, i);
        for (uint32_t k = 0; k < node->nin; k++)
            if (f->uses[node->in[k]].last_use == i)
                forget(f, node->in[k]);
    }
    for (uint32_t k = 0; k < body->noutputs && !ebb_graph_failed(s->g); k++)
        outputs[k] = ebb_joined_sets(s, f->facts[body->outputs[k]].sets,
                                     (ebb_set_array){.same = EBB_SET_ZERO},
                                     ebb_type_size(ebb_body_output_type(body, k)));
}

/* Indices and matrices that an enclosing graph makes from constants are worth computing now. */
static ebb_array *value_of(ebb_graph *g, ebb_capture capture, bool reads_zeros) {
    ebb_array *array = capture.array ? capture.array : ebb_constant_array(g, capture.value);
    if (array)
        return ebb_array_retain(array);
    ebb_type type = ebb_type_of(g, capture.value);
    if (type.dtype == EBB_STACK || type.rank == 0 || ebb_type_size(type) > LARGEST_COMPUTED ||
        (ebb_is_float(type.dtype) &&
         (!reads_zeros || type.rank < 2 || ebb_carries_derivative(g, capture.value))))
        return NULL;
    ebb_status status = ebb_evaluate(g, capture.value, &array);
    ebb_graph_note(g, status == EBB_ERR_ABSTRACT ? EBB_OK : status);
    return array;
}

static void describe_inputs(frame *top, const ebb_closure *f);

/* A matrix that is made of unknown numbers may still have known zeros. */
static void find_zeros(ebb_dependence *d, ebb_val matrix, ebb_set_array *sets) {
    const ebb_closure *making = ebb_making_of(d->sets.g, matrix);
    frame inner = {0};
    if (making && open_frame(&inner, d, making->body)) {
        describe_inputs(&inner, making);
        walk(&inner, sets);
    }
    close_frame(&inner);
}

static void describe_inputs(frame *top, const ebb_closure *f) {
    ebb_graph *g = top->d->sets.g;
    size_t nargs = ebb_closure_ninputs(f);
    for (uint32_t i = 0; i < f->body->ninputs; i++) {
        ebb_node_facts *facts = &top->facts[i];
        facts->sets.same = EBB_SET_CONSTANT;
        if (i < nargs || ebb_graph_failed(g))
            continue;
        facts->value = value_of(g, f->captures[i - nargs], top->d->reads_zeros);
        if (!facts->value && top->d->reads_zeros && f->body->nodes[i].type.rank >= 2)
            find_zeros(top->d, f->captures[i - nargs].value, &facts->sets);
    }
}

static ebb_set_array every_source(ebb_sets *s) {
    ebb_set *sources = ebb_new_set_array(s, s->nsources);
    for (int32_t i = 0; sources && i < s->nsources; i++)
        sources[i] = i;
    return (ebb_set_array){sources, EBB_SET_ALL};
}

ebb_dependence *ebb_find_dependence(ebb_graph *g, const ebb_closure *f,
                                    ebb_dependence_query query) {
    if (ebb_graph_failed(g))
        return NULL;
    ebb_dependence *d = scratch(g, 0, sizeof *d + f->body->noutputs * sizeof *d->outputs);
    frame top = {0};
    if (d &&
        ebb_sets_start(g, &d->sets, ebb_type_size(f->body->nodes[query.input].type), query.limit) &&
        open_frame(&top, d, f->body)) {
        d->reads_zeros = query.reads_zeros;
        d->noutputs = f->body->noutputs;
        d->sets.overflow = query.is_local ? EBB_SET_CONSTANT : EBB_SET_ALL;
        describe_inputs(&top, f);
        top.facts[query.input].sets = every_source(&d->sets);
        walk(&top, d->outputs);
    }
    close_frame(&top);
    if (!ebb_graph_failed(g))
        return d;
    ebb_dependence_free(d);
    return NULL;
}

void ebb_dependence_free(ebb_dependence *d) {
    if (!d)
        return;
    for (size_t k = 0; k < d->noutputs; k++)
        ebb_free(d->outputs[k].at);
    ebb_sets_free(&d->sets);
    ebb_free(d);
}

ebb_sources ebb_sources_of(const ebb_dependence *d, size_t output, int64_t element) {
    ebb_set set = ebb_set_at(d->outputs[output], element);
    return (ebb_sources){ebb_set_items(&d->sets, set), ebb_set_size(&d->sets, set),
                         set == EBB_SET_ALL, set == EBB_SET_ZERO};
}

bool ebb_reaches_an_effect(const ebb_dependence *d) {
    return d->reaches_an_effect;
}
