/* Update rules and gradient clipping. */
#include "ebbtide/optim.h"

#include "graph/complex.h"
#include "graph/graph.h"

static ebb_val or_default(ebb_graph *g, ebb_val x, double fallback) {
    return ebb_is_none(x) ? ebb_float(g, fallback) : x;
}

static ebb_val complement(ebb_graph *g, ebb_val x) {
    return ebb_sub(g, ebb_float(g, 1), x);
}

/* 1 - decay, in the type of x. In f32, 1 - 0.999 would lose four digits. */
static ebb_val share_of(ebb_graph *g, ebb_val decay, ebb_val x) {
    ebb_val share = complement(g, ebb_convert(g, decay, EBB_F64));
    return ebb_convert_like(g, share, ebb_type_of(g, x));
}

/* decay * average + (1 - decay) * x */
static ebb_val blend(ebb_graph *g, ebb_val decay, ebb_val average, ebb_val x) {
    ebb_val kept = ebb_mul(g, ebb_convert_like(g, decay, ebb_type_of(g, x)), average);
    return ebb_add(g, kept, ebb_mul(g, share_of(g, decay, x), x));
}

/* average / (1 - decay^steps): an average that started at zero, without that bias. */
static ebb_val unbiased(ebb_graph *g, ebb_val average, ebb_val decay, ebb_val steps) {
    ebb_val weight = complement(g, ebb_pow(g, ebb_convert(g, decay, EBB_F64), steps));
    ebb_val inverse = ebb_div(g, ebb_float(g, 1), weight);
    return ebb_mul(g, average, ebb_convert_like(g, inverse, ebb_type_of(g, average)));
}

static ebb_val root(ebb_graph *g, ebb_val v, ebb_val eps_root, ebb_val eps) {
    v = ebb_real(g, v); /* The squares of a complex parameter are stored in its own type. */
    ebb_val inside = ebb_is_none(eps_root) ? v : ebb_add(g, v, eps_root);
    ebb_val outside = ebb_sqrt(g, inside);
    return ebb_add(g, outside, or_default(g, eps, 1e-8));
}

static ebb_val momentum(ebb_graph *g, const ebb_optimizer *o, ebb_val gradient, ebb_val *slots) {
    ebb_val b1 = or_default(g, o->b1, 0.9);
    slots[0] = ebb_add(g, gradient, ebb_mul(g, b1, slots[0]));
    return o->nesterov ? ebb_add(g, gradient, ebb_mul(g, b1, slots[0])) : slots[0];
}

/* Updates Adam's average of the gradient, and returns it unbiased; Dozat (2016) for Nesterov's
 * form.
 */
static ebb_val mean_gradient(ebb_graph *g, const ebb_optimizer *o, ebb_val steps, ebb_val gradient,
                             ebb_val *average) {
    ebb_val b1 = or_default(g, o->b1, 0.9);
    *average = blend(g, b1, *average, gradient);
    ebb_val m = unbiased(g, *average, b1, o->nesterov ? ebb_shift(g, steps, 1) : steps);
    return o->nesterov ? blend(g, b1, m, unbiased(g, gradient, b1, steps)) : m;
}

/* Zhuang et al. (2020) for AdaBelief; Zaheer et al. (2018) for Yogi. */
static ebb_val next_squares(ebb_graph *g, const ebb_optimizer *o, ebb_val b2, ebb_val gradient,
                            const ebb_val *slots) {
    if (o->rule == EBB_RULE_ADABELIEF) {
        ebb_val v = blend(g, b2, slots[1], ebb_squared_modulus(g, ebb_sub(g, gradient, slots[0])));
        return ebb_is_none(o->eps_root) ? v : ebb_add(g, v, o->eps_root);
    }
    ebb_val square = ebb_squared_modulus(g, gradient);
    if (o->rule != EBB_RULE_YOGI)
        return blend(g, b2, slots[1], square);
    ebb_val change = ebb_mul(g, ebb_sign(g, ebb_sub(g, square, slots[1])), square);
    return ebb_add(g, slots[1], ebb_mul(g, share_of(g, b2, change), change));
}

/* Liu et al. (2020): `length` is how many steps v rests on, in effect. Below 5 it is not used. */
static ebb_val rectified(ebb_graph *g, ebb_val b2, ebb_val steps, ebb_val m, ebb_val scaled) {
    b2 = ebb_convert(g, b2, EBB_F64);
    ebb_val longest = ebb_shift(g, ebb_div(g, ebb_float(g, 2), complement(g, b2)), -1);
    ebb_val faded = ebb_pow(g, b2, steps), odds = ebb_div(g, faded, complement(g, faded));
    ebb_val length = ebb_sub(g, longest, ebb_scale(g, ebb_mul(g, steps, odds), 2));
    ebb_val spreads[2] = {length, longest};
    for (int i = 0; i < 2; i++) {
        ebb_val less_four = ebb_shift(g, spreads[i], -4);
        spreads[i] = ebb_div(g, ebb_mul(g, less_four, ebb_shift(g, spreads[i], -2)), spreads[i]);
    }
    ebb_val factor = ebb_sqrt(g, ebb_div(g, spreads[0], spreads[1]));
    scaled = ebb_mul(g, ebb_convert_like(g, factor, ebb_type_of(g, m)), scaled);
    return ebb_where(g, ebb_ge(g, length, ebb_float(g, 5)), scaled, m);
}

/* Kingma and Ba (2015), who also give AdaMax. */
static ebb_val adam(ebb_graph *g, const ebb_optimizer *o, ebb_val count, ebb_val gradient,
                    ebb_val *slots) {
    ebb_val b2 = or_default(g, o->b2, 0.999);
    ebb_val steps = ebb_shift(g, ebb_convert(g, count, EBB_F64), 1);
    ebb_val m = mean_gradient(g, o, steps, gradient, &slots[0]);
    if (o->rule == EBB_RULE_ADAMAX) {
        ebb_val size = ebb_abs(g, gradient);
        size = ebb_add(g, size, or_default(g, o->eps_root, 0));
        slots[1] = ebb_maximum(g, ebb_mul(g, b2, ebb_real(g, slots[1])), size);
        return ebb_div(g, m, ebb_add(g, slots[1], or_default(g, o->eps, 1e-8)));
    }
    slots[1] = next_squares(g, o, b2, gradient, slots);
    ebb_val v = unbiased(g, slots[1], b2, steps);
    ebb_val eps_root = o->rule == EBB_RULE_ADABELIEF ? EBB_NONE : o->eps_root;
    ebb_val scaled = ebb_div(g, m, root(g, v, eps_root, o->eps));
    return o->rule == EBB_RULE_RADAM ? rectified(g, b2, steps, m, scaled) : scaled;
}

static ebb_val adagrad(ebb_graph *g, const ebb_optimizer *o, ebb_val gradient, ebb_val *slots) {
    slots[0] = ebb_add(g, slots[0], ebb_squared_modulus(g, gradient));
    ebb_val scaled = ebb_div(g, gradient, root(g, slots[0], o->eps_root, o->eps));
    ebb_val zero = ebb_float(g, 0);
    return ebb_where(g, ebb_eq(g, slots[0], zero), zero, scaled);
}

static ebb_val rmsprop(ebb_graph *g, const ebb_optimizer *o, ebb_val gradient, ebb_val *slots) {
    ebb_val b2 = or_default(g, o->b2, 0.999);
    slots[0] = blend(g, b2, slots[0], ebb_squared_modulus(g, gradient));
    return ebb_div(g, gradient, root(g, slots[0], o->eps_root, o->eps));
}

/* Chen et al. (2023). */
static ebb_val lion(ebb_graph *g, const ebb_optimizer *o, ebb_val gradient, ebb_val *slots) {
    ebb_val sign = ebb_sign(g, blend(g, or_default(g, o->b1, 0.9), slots[0], gradient));
    slots[0] = blend(g, or_default(g, o->b2, 0.999), slots[0], gradient);
    return sign;
}

/* Zeiler (2012). */
static ebb_val adadelta(ebb_graph *g, const ebb_optimizer *o, ebb_val gradient, ebb_val *slots) {
    ebb_val scaled = rmsprop(g, o, gradient, slots);
    ebb_val step = ebb_mul(g, root(g, slots[1], o->eps_root, o->eps), scaled);
    ebb_val b2 = or_default(g, o->b2, 0.999);
    slots[1] = blend(g, b2, slots[1], ebb_squared_modulus(g, step));
    return step;
}

size_t ebb_rule_nslots(ebb_update_rule rule) {
    if (rule == EBB_RULE_SGD || (size_t)rule > EBB_RULE_ADADELTA)
        return 0;
    bool has_one = rule == EBB_RULE_MOMENTUM || rule == EBB_RULE_ADAGRAD ||
                   rule == EBB_RULE_RMSPROP || rule == EBB_RULE_LION;
    return has_one ? 1 : 2;
}

static ebb_val direction(ebb_graph *g, const ebb_optimizer *o, ebb_val count, ebb_val gradient,
                         ebb_val *slots) {
    switch (o->rule) {
    case EBB_RULE_SGD: return gradient;
    case EBB_RULE_MOMENTUM: return momentum(g, o, gradient, slots);
    case EBB_RULE_ADAM:
    case EBB_RULE_ADAMAX:
    case EBB_RULE_RADAM:
    case EBB_RULE_YOGI:
    case EBB_RULE_ADABELIEF: return adam(g, o, count, gradient, slots);
    case EBB_RULE_ADAGRAD: return adagrad(g, o, gradient, slots);
    case EBB_RULE_LION: return lion(g, o, gradient, slots);
    case EBB_RULE_ADADELTA: return adadelta(g, o, gradient, slots);
    case EBB_RULE_RMSPROP: return rmsprop(g, o, gradient, slots);
    }
    return ebb_graph_fail(g, EBB_ERR_VALUE, "there is no update rule number %d", (int)o->rule);
}

ebb_val ebb_optimizer_direction(ebb_graph *g, const ebb_optimizer *optimizer, ebb_val count,
                                ebb_val gradient, ebb_val *slots) {
    if (optimizer->size != sizeof *optimizer)
        return ebb_graph_fail(g, EBB_ERR_VALUE,
                              "an optimizer's size must be sizeof(ebb_optimizer)");
    gradient = ebb_to_inexact(g, gradient);
    ebb_type type = ebb_type_of(g, gradient), slot_types[EBB_MAX_SLOTS];
    size_t nslots = ebb_rule_nslots(optimizer->rule);
    for (size_t i = 0; i < nslots; i++) {
        slots[i] = ebb_to_inexact(g, slots[i]);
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
    parameter = ebb_to_inexact(g, parameter);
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
        total = ebb_add(g, total, ebb_sum(g, ebb_squared_modulus(g, ebb_to_inexact(g, arrays[i]))));
    return ebb_sqrt(g, total);
}

void ebb_clip_by_global_norm(ebb_graph *g, ebb_val limit, ebb_val *gradients, size_t ngradients) {
    ebb_val norm = ebb_global_norm(g, gradients, ngradients);
    ebb_val within = ebb_le(g, norm, limit);
    ebb_val shrink = ebb_div(g, limit, norm);
    ebb_val factor = ebb_where(g, within, ebb_float(g, 1), shrink);
    for (size_t i = 0; i < ngradients; i++) {
        ebb_val x = ebb_to_inexact(g, gradients[i]);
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
