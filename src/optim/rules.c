/* Update rules and gradient clipping. */
#include "ebbtide/optim.h"

#include "graph/graph.h"

static ebb_val or_default(ebb_graph *g, ebb_val x, double fallback) {
    return ebb_is_none(x) ? ebb_float(g, fallback) : x;
}

static ebb_val complement(ebb_graph *g, ebb_val x) {
    return ebb_sub(g, ebb_float(g, 1), x);
}

/* decay * average + (1 - decay) * x. In f32, 1 - 0.999 would lose four digits. */
static ebb_val blend(ebb_graph *g, ebb_val decay, ebb_val average, ebb_val x) {
    ebb_type type = ebb_type_of(g, x);
    ebb_val share = ebb_convert_like(g, complement(g, ebb_convert(g, decay, EBB_F64)), type);
    ebb_val kept = ebb_mul(g, ebb_convert_like(g, decay, type), average);
    return ebb_add(g, kept, ebb_mul(g, share, x));
}

/* average / (1 - decay^steps): an average that started at zero, without that bias. */
static ebb_val unbiased(ebb_graph *g, ebb_val average, ebb_val decay, ebb_val steps) {
    ebb_val weight = complement(g, ebb_pow(g, ebb_convert(g, decay, EBB_F64), steps));
    ebb_val inverse = ebb_div(g, ebb_float(g, 1), weight);
    return ebb_mul(g, average, ebb_convert_like(g, inverse, ebb_type_of(g, average)));
}

static ebb_val root(ebb_graph *g, ebb_val v, ebb_val eps_root, ebb_val eps) {
    ebb_val inside = ebb_is_none(eps_root) ? v : ebb_add(g, v, eps_root);
    ebb_val outside = ebb_sqrt(g, inside);
    return ebb_add(g, outside, or_default(g, eps, 1e-8));
}

static ebb_val momentum(ebb_graph *g, const ebb_optimizer *o, ebb_val gradient, ebb_val *slots) {
    ebb_val b1 = or_default(g, o->b1, 0.9);
    slots[0] = ebb_add(g, gradient, ebb_mul(g, b1, slots[0]));
    return o->nesterov ? ebb_add(g, gradient, ebb_mul(g, b1, slots[0])) : slots[0];
}

/* Kingma and Ba (2015); Zhuang et al. (2020) for AdaBelief; Dozat (2016) for Nesterov's form. */
static ebb_val adam(ebb_graph *g, const ebb_optimizer *o, ebb_val count, ebb_val gradient,
                    ebb_val *slots) {
    bool belief = o->rule == EBB_RULE_ADABELIEF;
    ebb_val b1 = or_default(g, o->b1, 0.9);
    ebb_val b2 = or_default(g, o->b2, 0.999);
    ebb_val steps = ebb_shift(g, ebb_convert(g, count, EBB_F64), 1);
    slots[0] = blend(g, b1, slots[0], gradient);
    ebb_val spread = belief ? ebb_sub(g, gradient, slots[0]) : gradient;
    slots[1] = blend(g, b2, slots[1], ebb_square(g, spread));
    if (belief && !ebb_is_none(o->eps_root))
        slots[1] = ebb_add(g, slots[1], o->eps_root);

    ebb_val m = unbiased(g, slots[0], b1, o->nesterov ? ebb_shift(g, steps, 1) : steps);
    if (o->nesterov)
        m = blend(g, b1, m, unbiased(g, gradient, b1, steps));
    ebb_val v = unbiased(g, slots[1], b2, steps);
    return ebb_div(g, m, root(g, v, belief ? EBB_NONE : o->eps_root, o->eps));
}

static ebb_val adagrad(ebb_graph *g, const ebb_optimizer *o, ebb_val gradient, ebb_val *slots) {
    slots[0] = ebb_add(g, slots[0], ebb_square(g, gradient));
    ebb_val scaled = ebb_div(g, gradient, root(g, slots[0], o->eps_root, o->eps));
    ebb_val zero = ebb_float(g, 0);
    return ebb_where(g, ebb_eq(g, slots[0], zero), zero, scaled);
}

static ebb_val rmsprop(ebb_graph *g, const ebb_optimizer *o, ebb_val gradient, ebb_val *slots) {
    ebb_val b2 = or_default(g, o->b2, 0.999);
    slots[0] = blend(g, b2, slots[0], ebb_square(g, gradient));
    return ebb_div(g, gradient, root(g, slots[0], o->eps_root, o->eps));
}

size_t ebb_rule_nslots(ebb_update_rule rule) {
    if (rule == EBB_RULE_ADAM || rule == EBB_RULE_ADABELIEF)
        return 2;
    return rule == EBB_RULE_MOMENTUM || rule == EBB_RULE_ADAGRAD || rule == EBB_RULE_RMSPROP;
}

static ebb_val direction(ebb_graph *g, const ebb_optimizer *o, ebb_val count, ebb_val gradient,
                         ebb_val *slots) {
    switch (o->rule) {
    case EBB_RULE_SGD: return gradient;
    case EBB_RULE_MOMENTUM: return momentum(g, o, gradient, slots);
    case EBB_RULE_ADAM:
    case EBB_RULE_ADABELIEF: return adam(g, o, count, gradient, slots);
    case EBB_RULE_ADAGRAD: return adagrad(g, o, gradient, slots);
    case EBB_RULE_RMSPROP: return rmsprop(g, o, gradient, slots);
    }
    return ebb_graph_fail(g, EBB_ERR_VALUE, "there is no update rule number %d", (int)o->rule);
}

ebb_val ebb_optimizer_direction(ebb_graph *g, const ebb_optimizer *optimizer, ebb_val count,
                                ebb_val gradient, ebb_val *slots) {
    if (optimizer->size != sizeof *optimizer)
        return ebb_graph_fail(g, EBB_ERR_VALUE,
                              "an optimizer's size must be sizeof(ebb_optimizer)");
    gradient = ebb_to_float(g, gradient);
    ebb_type type = ebb_type_of(g, gradient), slot_types[EBB_MAX_SLOTS];
    size_t nslots = ebb_rule_nslots(optimizer->rule);
    for (size_t i = 0; i < nslots; i++) {
        slots[i] = ebb_to_float(g, slots[i]);
        slot_types[i] = ebb_type_of(g, slots[i]);
        if (!ebb_same_shape(slot_types[i], type))
            return ebb_graph_fail(g, EBB_ERR_SHAPE,
                                  "a gradient has shape %s, but the optimizer's state has %s",
                                  ebb_shape_text(type).text, ebb_shape_text(slot_types[i]).text);
    }
    ebb_val result = direction(g, optimizer, count, gradient, slots);
    for (size_t i = 0; i < nslots; i++)
        slots[i] = ebb_convert_like(g, slots[i], slot_types[i]);
    return ebb_convert_like(g, result, type);
}

ebb_val ebb_optimizer_step(ebb_graph *g, const ebb_optimizer *optimizer, ebb_val count,
                           ebb_val parameter, ebb_val gradient, ebb_val *slots) {
    ebb_val change = ebb_optimizer_direction(g, optimizer, count, gradient, slots);
    if (ebb_graph_failed(g))
        return change;
    parameter = ebb_to_float(g, parameter);
    ebb_type type = ebb_type_of(g, parameter);
    if (!ebb_same_shape(type, ebb_type_of(g, change)))
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "a gradient has shape %s, but its parameter has %s",
                              ebb_shape_text(ebb_type_of(g, change)).text,
                              ebb_shape_text(type).text);
    if (!ebb_is_none(optimizer->weight_decay))
        change = ebb_add(g, change, ebb_mul(g, optimizer->weight_decay, parameter));
    ebb_val rate = ebb_convert_like(g, or_default(g, optimizer->learning_rate, 1e-3), type);
    return ebb_convert_like(g, ebb_sub(g, parameter, ebb_mul(g, rate, change)), type);
}

ebb_val ebb_global_norm(ebb_graph *g, const ebb_val *arrays, size_t narrays) {
    ebb_val total = ebb_float(g, 0);
    for (size_t i = 0; i < narrays; i++)
        total = ebb_add(g, total, ebb_sum(g, ebb_square(g, arrays[i])));
    return ebb_sqrt(g, total);
}

void ebb_clip_by_global_norm(ebb_graph *g, ebb_val limit, ebb_val *gradients, size_t ngradients) {
    ebb_val norm = ebb_global_norm(g, gradients, ngradients);
    ebb_val within = ebb_le(g, norm, limit);
    ebb_val shrink = ebb_div(g, limit, norm);
    ebb_val factor = ebb_where(g, within, ebb_float(g, 1), shrink);
    for (size_t i = 0; i < ngradients; i++) {
        ebb_val x = ebb_to_float(g, gradients[i]);
        gradients[i] = ebb_mul(g, x, ebb_convert_like(g, factor, ebb_type_of(g, x)));
    }
}

void ebb_clip_by_value(ebb_graph *g, ebb_val limit, ebb_val *gradients, size_t ngradients) {
    for (size_t i = 0; i < ngradients; i++) {
        ebb_val x = ebb_to_float(g, gradients[i]);
        ebb_val bound = ebb_convert_like(g, limit, ebb_type_of(g, x));
        gradients[i] = ebb_minimum(g, ebb_maximum(g, x, ebb_neg(g, bound)), bound);
    }
}
