/* The shape of hot loops, and the life of code pages. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backend/listing.h"
#include "backend/machine/select.h"
#include "backend/native.h"
#include "base/context.h"
#include "base/platform.h"
#include "base/threads.h"
#include "support/testing.h"

static int occurrences(const char *text, const char *word) {
    int count = 0;
    for (; (text = strstr(text, word)); text++)
        count++;
    return count;
}

static lir_ref begin_counting(listing *l) {
    lir_ref counter = list_variable(l, list_number(l, EBB_I64, 1, 0));
    list_control(l, LIR_LOOP, 0);
    return list_like(l, LIR_GET, counter, 0);
}

static void end_counting(listing *l, lir_ref index, int step, lir_ref limit) {
    lir_ref next = list_like(l, LIR_ADD, index, list_number(l, EBB_I64, 1, step));
    list_like(l, LIR_SET, l->code[index].a, next);
    list_control(l, LIR_BREAK_IF, list_like(l, LIR_LE, limit, next));
    list_control(l, LIR_END_LOOP, 0);
}

static void check_loop(ebb_context *ctx, listing *l, int on_avx2, int on_avx512, int on_arm64) {
    const mir_target *target = ebb_native_target();
    int instructions = target == &ebb_avx2_target     ? on_avx2
                       : target == &ebb_avx512_target ? on_avx512
                                                      : on_arm64;
    ebb_executable *executable = compile_listing(ctx, l, EBB_BACKEND_NATIVE);
    char *loop = disassemble(executable, 0, true);
    if (occurrences(loop, "\n") != instructions || strstr(loop, "rbp") || strstr(loop, "[x28"))
        fail_msg("wanted %d instructions and no spills:\n%s", instructions, loop);
    free(loop);
    ebb_executable_free(executable);
    listing_free(l);
}

static void a_dot_product_loop_has_nothing_spare(void **state) {
    listing l = {0};
    lir_ref x = list_param(&l, 0), y = list_param(&l, 1), n = list_param(&l, 2);
    lir_ref sum = list_variable(&l, list_number(&l, EBB_F64, 16, 0)), i = begin_counting(&l);
    lir_ref a = list_load(&l, EBB_F64, 16, x, i, 0), b = list_load(&l, EBB_F64, 16, y, i, 0);
    list_like(&l, LIR_SET, sum,
              list(&l, LIR_FMA, EBB_F64, 16, a, b, list_like(&l, LIR_GET, sum, 0)));
    end_counting(&l, i, 16, n);
    list_store(&l, list_like(&l, LIR_GET, sum, 0), y, 0, 0);
    /* Loads, multiply-adds, and the counter; AArch64 loads pairs, from two addresses. */
    check_loop(*state, &l, 4 + 4 + 3, 2 + 2 + 3, 2 + 8 + 8 + 3);
}

static void a_row_of_a_product_shares_its_address_and_splats_nothing(void **state) {
    enum { TERMS = 3 };
    listing l = {0};
    lir_ref x = list_param(&l, 0), y = list_param(&l, 1), n = list_param(&l, 2);
    lir_ref row = list_load(&l, EBB_F64, 2, y, 0, 0), sum = list_variable(&l, row);
    lir_ref i = begin_counting(&l), total = list_like(&l, LIR_GET, sum, 0);
    for (int k = 1; k <= TERMS; k++) {
        lir_ref factor =
            list(&l, LIR_SPLAT, EBB_F64, 2, list_load(&l, EBB_F64, 1, x, i, 8 * k), 0, 0);
        total = list(&l, LIR_FMA, EBB_F64, 2, factor, row, total);
    }
    list_like(&l, LIR_SET, sum, total);
    end_counting(&l, i, TERMS, n);
    list_store(&l, list_like(&l, LIR_GET, sum, 0), y, 0, 0);
    check_loop(*state, &l, 2 * TERMS + 3, 2 * TERMS + 3, 1 + 2 * TERMS + 3);
}

static void an_oscillator_stays_in_registers_among_cold_values(void **state) {
    enum { COLD = 40 };
    listing l = {0};
    lir_ref data = list_param(&l, 1), n = list_param(&l, 2), cold[COLD];
    lir_ref h = list_load(&l, EBB_F64, 1, data, 0, 0), k = list_number(&l, EBB_F64, 1, -0.3);
    for (int j = 0; j < COLD; j++)
        cold[j] = list_like(&l, LIR_SQRT, list_load(&l, EBB_F64, 1, data, 0, 8 * j), 0);
    lir_ref position = list_variable(&l, h), speed = list_variable(&l, k), i = begin_counting(&l);
    lir_ref x = list_like(&l, LIR_GET, position, 0), v = list_like(&l, LIR_GET, speed, 0);
    v = list(&l, LIR_FMA, EBB_F64, 1, list_like(&l, LIR_MUL, k, x), h, v);
    x = list(&l, LIR_FMA, EBB_F64, 1, h, v, x);
    list_store(&l, x, data, i, 0);
    list_like(&l, LIR_SET, position, x);
    list_like(&l, LIR_SET, speed, v);
    end_counting(&l, i, 1, n);
    for (int j = 0; j < COLD; j++)
        list_store(&l, cold[j], data, 0, 8 * j);
    check_loop(*state, &l, 4 + 3, 4 + 3, 4 + 3);
}

static void a_long_chain_needs_a_small_frame(void **state) {
    enum { LINKS = 200000, LIVE = 40 };
    listing l = {0};
    lir_ref data = list_param(&l, 1), recent[LIVE];
    int64_t values[LIVE];
    for (int i = 0; i < LIVE; i++)
        recent[i] = list_number(&l, EBB_I64, 1, (double)(values[i] = i));
    for (int i = 0; i < LINKS; i++) {
        int at = i % LIVE, previous = (i + LIVE - 1) % LIVE;
        recent[at] = list_like(&l, LIR_SUB, recent[at], recent[previous]);
        values[at] = (int64_t)((uint64_t)values[at] - (uint64_t)values[previous]);
    }
    list_store(&l, recent[LIVE - 1], data, 0, 0);
    ebb_executable *executable = compile_listing(*state, &l, EBB_BACKEND_NATIVE);
    int64_t result = 0;
    assert_int_equal(call_executable(executable, NULL, &result), 0);
    assert_int_equal(result, values[LIVE - 1]);
    assert_in_range(ebb_executable_frame_bytes(executable, 0), 8, 8 * LIVE);
    ebb_executable_free(executable);
    listing_free(&l);
}

/* More than a megabyte of code and 64 KiB of frame, which is past what AArch64 reaches directly. */
static void jumps_constants_and_slots_lie_far_away(void **state) {
    enum { LANES = 32, LIVE = 400, LINKS = 16000 };
    listing l = {0};
    lir_ref data = list_param(&l, 1), n = list_param(&l, 2), recent[LIVE];
    lir_ref i = begin_counting(&l), one = list_number(&l, EBB_I64, 1, 1);
    list_control(&l, LIR_BREAK_IF, list_like(&l, LIR_LT, one, i));
    list_control(&l, LIR_IF, list_like(&l, LIR_EQ, i, one));
    uint64_t wanted[LIVE], values[LANES] = {0};
    for (int k = 0; k < LIVE; k++) {
        lir_ref start = list_number(&l, EBB_I64, LANES, (double)(wanted[k] = (uint64_t)k));
        recent[k] = list_like(&l, LIR_ADD, list_load(&l, EBB_I64, LANES, data, 0, 0), start);
    }
    for (int k = 0; k < LINKS; k++) {
        int at = k % LIVE, previous = (k + LIVE - 1) % LIVE;
        lir_ref term = list_like(&l, LIR_XOR, recent[previous], list_number(&l, EBB_I64, LANES, k));
        recent[at] = list_like(&l, LIR_ADD, recent[at], term);
        wanted[at] += wanted[previous] ^ (uint64_t)k;
    }
    list_store(&l, recent[LIVE - 1], data, 0, 0);
    list_control(&l, LIR_END_IF, 0);
    end_counting(&l, i, 1, n);
    list_control(&l, LIR_RETURN_IF, list_like(&l, LIR_GET, l.code[i].a, 0));
    ebb_executable *executable = compile_listing(*state, &l, EBB_BACKEND_NATIVE);
    assert_true(ebb_executable_bytes(executable) > 1 << 20);
    assert_true(ebb_executable_frame_bytes(executable, 0) > 1 << 16);
    assert_int_equal(call_executable(executable, NULL, values), 2);
    for (int lane = 0; lane < LANES; lane++)
        assert_int_equal(values[lane], wanted[LIVE - 1]);
    ebb_executable_free(executable);
    listing_free(&l);
}

static void skip_arithmetic(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    memcpy(parts_of(s, x), parts_of(s, ins->a),
           (size_t)count_parts(s, 8, ins->lanes) * sizeof(mir_ref));
}

static ebb_status pass_self_test(ebb_context *ctx) {
    bool passed = false;
    ebb_status status = ebb_native_self_test(ctx, ebb_native_target(), &passed);
    assert_true(status || passed);
    return status == EBB_ERR_UNSUPPORTED ? EBB_OK : status;
}

static void the_self_test_tells_a_faulty_target(void **state) {
    mir_target faulty = *ebb_native_target();
    faulty.select_float = skip_arithmetic;
    bool passed = true;
    assert_ok(ebb_native_self_test(*state, &faulty, &passed));
    assert_false(passed);
    survive_every_fault(*state, pass_self_test);
}

/* Function i returns answer + i. */
static ebb_status compile_answers(ebb_context *ctx, ebb_backend backend, int64_t answer,
                                  ebb_executable **out) {
    lir_ins code[2][3] = {0};
    for (int i = 0; i < 2; i++) {
        code[i][1] = (lir_ins){.op = LIR_CONST, .type = EBB_I64, .lanes = 1, .imm = answer + i};
        code[i][2] = (lir_ins){.op = LIR_RETURN_IF, .a = 1};
    }
    return ebb_executable_new(ctx, (lir_function[]){{code[0], 3}, {code[1], 3}}, 2, backend, out);
}

static bool answers(const ebb_executable *executable, int64_t answer) {
    _Alignas(64) char frame[64];
    const int64_t params[LIR_NPARAMS] = {0};
    return ebb_executable_call(executable, 0, params, frame) == answer &&
           ebb_executable_call(executable, 1, params, frame) == answer + 1;
}

/* Newer emulators list neighbouring pages apart, though they are one mapping to the kernel. */
static int count_mappings(const char *permissions) {
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    unsigned long long last_end = 0;
    for (char line[1024], *dash; maps && fgets(line, sizeof line, maps);) {
        if (!strstr(line, permissions))
            continue;
        bool adjoins = strtoull(line, &dash, 16) == last_end;
        count += !(EMULATED && adjoins);
        last_end = strtoull(dash + 1, NULL, 16);
    }
    if (maps)
        fclose(maps);
    return count;
}

static void many_programs_share_few_mappings_and_give_them_back(void **state) {
    enum { PROGRAMS = EMULATED ? 3000 : 100000 };
    static ebb_executable *programs[PROGRAMS];
    ebb_context *ctx = *state;
    int mappings = count_mappings(" r-xp ");
    for (int i = 0; i < PROGRAMS; i++)
        assert_ok(compile_answers(ctx, EBB_BACKEND_NATIVE, i, &programs[i]));
    assert_in_range(count_mappings(" r-xp "), 0, mappings + 200);
    assert_int_equal(count_mappings(" rwx"), 0);
    assert_int_equal(ctx->ledger.live_by_kind[EBB_MEM_CODE], PROGRAMS * ebb_page_bytes());
    for (int i = 0; i < PROGRAMS; i++) {
        assert_true(answers(programs[i], i));
        ebb_executable_free(programs[i]);
    }
    assert_in_range(count_mappings(" r-xp "), 0, mappings + 1);
}

static int fallbacks;

static ebb_status compile_and_run(ebb_context *ctx) {
    ebb_executable *executable = NULL;
    ebb_status status = compile_answers(ctx, EBB_BACKEND_AUTO, 42, &executable);
    if (!status) {
        assert_true(answers(executable, 42));
        fallbacks += !ebb_executable_is_native(executable);
    }
    ebb_executable_free(executable);
    return status;
}

static void the_interpreter_takes_over_when_pages_are_refused(void **state) {
    survive_every_fault(*state, compile_and_run);
    assert_true(fallbacks >= 2);
}

static ebb_status churn(void *ctx, int64_t task, int worker) {
    (void)worker;
    ebb_executable *executable = NULL;
    ebb_status status = compile_answers(ctx, EBB_BACKEND_NATIVE, task, &executable);
    if (!status && !answers(executable, task))
        status = EBB_ERR_RUNTIME;
    ebb_executable_free(executable);
    return status;
}

static void threads_and_children_leave_other_code_alone(void **state) {
    ebb_executable *kept = NULL;
    assert_ok(compile_answers(*state, EBB_BACKEND_NATIVE, -7, &kept));
    ebb_set_num_threads(*state, 4);
    assert_ok(ebb_parallel_for(*state, 1000, 4, churn, *state));
    /* qemu-user cannot start threads in the child of a threaded process. */
    pid_t child = fork();
    if (child == 0) {
        bool inherited = answers(kept, -7);
        ebb_executable_free(kept);
        _exit(!inherited || ebb_parallel_for(*state, 100, EMULATED ? 1 : 4, churn, *state));
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(answers(kept, -7));
    ebb_executable_free(kept);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(a_dot_product_loop_has_nothing_spare),
        context_test(a_row_of_a_product_shares_its_address_and_splats_nothing),
        context_test(an_oscillator_stays_in_registers_among_cold_values),
        context_test(a_long_chain_needs_a_small_frame),
        context_test(jumps_constants_and_slots_lie_far_away),
        context_test(the_self_test_tells_a_faulty_target),
        context_test(many_programs_share_few_mappings_and_give_them_back),
        context_test(the_interpreter_takes_over_when_pages_are_refused),
        context_test(threads_and_children_leave_other_code_alone),
    };
    return ebb_native_supported() ? run_on_each_target(tests, COUNT(tests)) : 0;
}
