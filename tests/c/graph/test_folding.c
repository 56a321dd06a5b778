/* What folds on emit, what must not, and promotion. */
#include <math.h>

#include "graph/fold.h"
#include "support/testing.h"

typedef struct {
    void *ctx;
    ebb_graph *g;
    ebb_val x; /* float64[2,3] */
} fixture;

static const int64_t two_by_three[] = {2, 3};

static int open_graph(void **state) {
    static fixture f;
    if (open_context(&f.ctx) || ebb_graph_open(f.ctx, "folds", &f.g))
        return 1;
    f.x = ebb_input(f.g, ebb_type_make(EBB_F64, 2, two_by_three));
    *state = &f;
    return 0;
}

static int close_graph(void **state) {
    fixture *f = *state;
    ebb_status status = ebb_graph_status(f->g);
    ebb_graph_abandon(f->g);
    return close_context(&f->ctx) || status;
}

#define graph_test(test) cmocka_unit_test_setup_teardown(test, open_graph, close_graph)
#define assert_same(a, b) assert_true(ebb_same_val(a, b))
#define assert_made_by(value, opcode) assert_int_equal(ebb_producer(g, value)->prim->op, opcode)

static double literal(ebb_graph *g, ebb_val x) {
    double value = 0;
    assert_true(ebb_uniform_value(g, x, &value));
    return value;
}

static void false_float_identities_are_not_used(void **state) {
    ebb_graph *g = ((fixture *)*state)->g;
    ebb_val x = ((fixture *)*state)->x;
    assert_made_by(ebb_scale(g, x, 0), EBB_OP_MUL);
    assert_made_by(ebb_sub(g, x, x), EBB_OP_SUB);
    assert_made_by(ebb_shift(g, x, 0), EBB_OP_ADD);
    assert_made_by(ebb_sub(g, ebb_float(g, 0), x), EBB_OP_SUB);
    assert_made_by(ebb_sub(g, x, ebb_float(g, -0.0)), EBB_OP_SUB);
    assert_made_by(ebb_eq(g, x, x), EBB_OP_EQ);
    assert_made_by(ebb_div(g, x, ebb_float(g, 3)), EBB_OP_DIV);
    assert_made_by(ebb_weigh(g, x, ebb_float(g, INFINITY)), EBB_OP_WEIGH);
}

static void true_identities_are_used(void **state) {
    ebb_graph *g = ((fixture *)*state)->g;
    ebb_val x = ((fixture *)*state)->x;
    assert_same(ebb_scale(g, x, 1), x);
    assert_same(ebb_shift(g, x, -0.0), x);
    assert_same(ebb_neg(g, ebb_neg(g, x)), x);
    assert_same(ebb_pow(g, x, ebb_int(g, 2)), ebb_mul(g, x, x));
    assert_close(literal(g, ebb_pow(g, x, ebb_float(g, 0))), 1, 0);
    assert_same(ebb_where(g, ebb_bool(g, true), x, ebb_float(g, NAN)), x);
    assert_same(ebb_reshape(g, ebb_ravel(g, x), 2, two_by_three), x);
    assert_same(ebb_transpose(g, ebb_transpose(g, x, NULL), NULL), x);
    ebb_val rows[] = {ebb_sin(g, x), x, ebb_cos(g, x)};
    assert_same(ebb_at(g, ebb_stack(g, rows, 3, 0), 1), x);
    assert_same(ebb_slice_axis(g, ebb_concatenate(g, rows, 3, 1), 1, 3, 6), x);
    ebb_val spread = ebb_broadcast_to(g, ebb_sum(g, x), 2, two_by_three);
    assert_made_by(ebb_exp(g, spread), EBB_OP_BROADCAST);
}

static void literals_fold_as_programs_compute(void **state) {
    ebb_graph *g = ((fixture *)*state)->g;
    ebb_val least = ebb_int_as(g, EBB_I32, INT32_MIN), zero = ebb_int(g, 0);
    assert_close(literal(g, ebb_quotient(g, least, ebb_int(g, -1))), INT32_MIN, 0);
    assert_close(literal(g, ebb_quotient(g, ebb_int_as(g, EBB_U32, 5), zero)), UINT32_MAX, 0);
    assert_close(literal(g, ebb_fmod(g, least, zero)), INT32_MIN, 0);
    assert_close(literal(g, ebb_shift_right(g, least, ebb_int(g, 40))), -1, 0);
    assert_close(literal(g, ebb_shift_right_logical(g, least, ebb_int(g, 31))), 1, 0);
    assert_close(literal(g, ebb_convert(g, ebb_float(g, 1e30), EBB_I32)), INT32_MAX, 0);
    assert_close(literal(g, ebb_convert(g, ebb_float(g, NAN), EBB_I64)), 0, 0);
    assert_close(literal(g, ebb_minimum(g, ebb_float(g, 1), ebb_float(g, NAN))), NAN, 0);
    assert_close(literal(g, ebb_bitcast(g, ebb_float_as(g, EBB_F32, 1), EBB_U32)), 0x3f800000, 0);
    assert_close(literal(g, ebb_pow(g, ebb_int(g, 3), ebb_int(g, 5))), 243, 0);

    ebb_graph_set_x64(g, false);
    assert_close(literal(g, ebb_convert(g, ebb_float(g, 0.1), EBB_F64)), 0.1, 0);
    ebb_val ratio = ebb_div(g, ebb_float(g, 0.3), ebb_float(g, 0.1));
    assert_close(literal(g, ebb_floor(g, ratio)), 3, 0);
}

/* From JAX's table of promotions, with 64 bits on. */
static void promotion_follows_jax(void **state) {
    ebb_graph *g = ((fixture *)*state)->g;
    const ebb_type b = {.dtype = EBB_BOOL}, i32 = {.dtype = EBB_I32}, i64 = {.dtype = EBB_I64},
                   u32 = {.dtype = EBB_U32}, f32 = {.dtype = EBB_F32}, f64 = {.dtype = EBB_F64},
                   any_int = {.dtype = EBB_I64, .weak = true},
                   any_float = {.dtype = EBB_F64, .weak = true};
    const ebb_type cases[][3] = {
        {b, i32, i32},         {b, any_int, any_int},          {i32, u32, i64}, {i64, f32, f32},
        {u32, any_int, u32},   {i32, any_float, any_float},    {f32, f64, f64}, {i64, u32, i64},
        {f32, any_float, f32}, {any_int, any_float, any_float}};
    for (size_t i = 0; i < 2 * COUNT(cases); i++) {
        const ebb_type *types = cases[i / 2];
        ebb_val left = ebb_input(g, types[i % 2]), right = ebb_input(g, types[1 - i % 2]);
        ebb_type got = ebb_type_of(g, ebb_add(g, left, right));
        assert_int_equal(got.dtype, types[2].dtype);
        assert_int_equal(got.weak, types[2].weak);
    }
    assert_int_equal(ebb_dtype_of(g, ebb_sin(g, ebb_input(g, i32))), EBB_F32);
    ebb_val one = ebb_float_as(g, EBB_F64, 1);
    assert_false(ebb_type_of(g, ebb_mul(g, ebb_input(g, any_float), one)).weak);
}

static void sums_of_indexed_cotangents_stay_sparse(void **state) {
    ebb_graph *g = ((fixture *)*state)->g;
    ebb_val x = ((fixture *)*state)->x, zeros = ebb_zeros(g, ebb_type_of(g, x));
    ebb_val starts[] = {ebb_int(g, 1), ebb_int(g, 0)}, row = ebb_slice_axis(g, x, 0, 0, 1);
    ebb_val term = ebb_update(g, zeros, row, starts, NULL, EBB_COMBINE_ADD);
    ebb_val in_place = ebb_update(g, x, row, starts, NULL, EBB_COMBINE_ADD);
    assert_same(ebb_tan_add(g, x, term), in_place);
    assert_same(ebb_tan_add(g, term, x), in_place);
}

static size_t operand_count(ebb_opcode op) {
    bool is_binary = (op >= EBB_OP_ADD && op <= EBB_OP_LE && op != EBB_OP_NOT) || op >= EBB_OP_POW;
    return op == EBB_OP_SELECT ? 3 : 1 + is_binary;
}

static void assert_quick_test_is_safe(ebb_graph *g, const ebb_val *values, size_t count) {
    ebb_type type = ebb_type_of(g, values[0]);
    for (ebb_opcode op = EBB_OP_CONVERT; op <= EBB_OP_FMOD; op++)
        for (size_t pair = 0; pair < count * count; pair++) {
            ebb_val in[] = {values[pair % count], values[pair / count], ebb_input(g, type)}, out;
            ebb_eqn e = {.prim = ebb_prim_for(op),
                         .in = in,
                         .nin = operand_count(op),
                         .types = &type,
                         .nout = 1};
            if (ebb_never_folds(e.prim, ebb_graph_so_far(g).nodes, in[0].node, in[e.nin > 1].node))
                assert_false(e.prim->fold(g, &e, &out));
        }
}

static void the_quick_test_misses_no_fold(void **state) {
    ebb_graph *g = ((fixture *)*state)->g;
    const ebb_dtype dtypes[] = {EBB_F64, EBB_F32, EBB_I32};
    const double numbers[] = {0, -0.0, 1, -1, 2, 0.5, 3, 1 + 1e-12, 1e-60, INFINITY};
    for (size_t kind = 0; kind < 2 * COUNT(dtypes); kind++) {
        ebb_type type = ebb_type_make(dtypes[kind / 2], kind % 2 ? 2 : 0, two_by_three);
        type.weak = type.dtype == EBB_F32;
        ebb_val values[6 + COUNT(numbers)] = {ebb_input(g, type), ebb_input(g, type)};
        values[2] = ebb_neg(g, values[0]);
        values[3] = ebb_abs(g, values[0]);
        values[4] = ebb_stop_gradient(g, values[0]);
        values[5] = ebb_conform(g, ebb_input(g, ebb_scalar_type(type.dtype)), type);
        for (size_t i = 0; i < COUNT(numbers); i++)
            values[6 + i] = ebb_full(g, type, numbers[i]);
        assert_quick_test_is_safe(g, values, COUNT(values));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        graph_test(false_float_identities_are_not_used),
        graph_test(true_identities_are_used),
        graph_test(literals_fold_as_programs_compute),
        graph_test(promotion_follows_jax),
        graph_test(sums_of_indexed_cotangents_stay_sparse),
        graph_test(the_quick_test_misses_no_fold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
