#include "runtime/program.h"

#include "base/context.h"
#include "base/float_mode.h"
#include "base/profile.h"
#include "compile/thresholds.h"
#include "rewrite/simplify.h"

ebb_compile_options ebb_current_options(const ebb_context *ctx) {
    return (ebb_compile_options){.backend = ebb_get_backend(ctx),
                                 .float_checks = ctx->float_checks};
}

static ebb_backend backend_for(ebb_cost cost, ebb_backend asked, bool runs_once) {
    if (asked != EBB_BACKEND_AUTO || !runs_once)
        return asked;
    return cost.work <= MOST_INTERPRETED_WORK && !cost.has_while ? EBB_BACKEND_INTERPRETER : asked;
}

static void measure(ebb_program *program, const ebb_lowered *lowered) {
    program->scratch_bytes = lowered->scratch_bytes;
    program->task_scratch_bytes = lowered->task_scratch_bytes;
    for (size_t i = 0; i < lowered->nfunctions; i++) {
        size_t *most = i ? &program->task_frame_bytes : &program->frame_bytes;
        size_t bytes = ebb_round_up(ebb_executable_frame_bytes(program->executable, i), 64);
        *most = bytes > *most ? bytes : *most;
    }
    program->bytes = sizeof *program + program->constants.arena.bytes +
                     ebb_executable_bytes(program->executable);
}

/* Times a stage of compiling for the profiler, which is told nothing of work done once. */
typedef struct {
    ebb_span span;
    bool profiled;
} stage_timer;

static void start_stage(stage_timer *timer, ebb_context *ctx, bool runs_once) {
    timer->profiled = !runs_once && ebb_span_begin(ctx, &timer->span);
}

static ebb_status end_stage(stage_timer *timer, const char *name, ebb_status status) {
    if (timer->profiled)
        ebb_span_end(&timer->span, &(ebb_span_label){.name = name});
    return status;
}

static ebb_status build(ebb_program *program, ebb_body *body, ebb_compile_options options,
                        bool runs_once) {
    ebb_arena arena = {.ctx = body->ctx, .kind = EBB_MEM_SCRATCH};
    ebb_body *simple = NULL;
    ebb_lowered lowered = {0};
    stage_timer timer;
    start_stage(&timer, body->ctx, runs_once);
    ebb_status status =
        end_stage(&timer, "simplify", ebb_simplify(body, options.float_checks, &simple));
    if (!status) {
        start_stage(&timer, body->ctx, runs_once);
        status = end_stage(
            &timer, "lower",
            ebb_lower(simple, body, options.lanes, &arena, &program->constants, &lowered));
    }
    if (!status && !(status = ebb_poll(body->ctx))) {
        program->cost = ebb_body_cost(simple);
        start_stage(&timer, body->ctx, runs_once);
        status = ebb_executable_new(body->ctx, lowered.functions, lowered.nfunctions,
                                    backend_for(program->cost, options.backend, runs_once),
                                    &program->executable);
        end_stage(&timer, "generate code", status);
    }
    if (!status)
        measure(program, &lowered);
    ebb_arena_free(&arena);
    ebb_body_release(simple);
    return status;
}

ebb_status ebb_compile(ebb_body *body, ebb_compile_options options, bool runs_once,
                       ebb_program **out) {
    EBB_DEFAULT_FLOAT_MODE;
    ebb_context *ctx = body->ctx;
    *out = ebb_alloc(ctx, EBB_MEM_PROGRAMS, sizeof **out);
    if (!*out)
        return EBB_ERR_NOMEM;
    **out = (ebb_program){
        .references = 1, .ctx = ctx, .constants.arena = {.ctx = ctx, .kind = EBB_MEM_PROGRAMS}};
    stage_timer timer;
    start_stage(&timer, ctx, runs_once);
    ebb_status status = end_stage(&timer, "compile", build(*out, body, options, runs_once));
    if (status) {
        ebb_program_release(*out);
        *out = NULL;
    }
    return status;
}

ebb_program *ebb_program_retain(ebb_program *program) {
    atomic_fetch_add_explicit(&program->references, 1, memory_order_relaxed);
    return program;
}

void ebb_program_release(ebb_program *program) {
    if (!program || atomic_fetch_sub(&program->references, 1) != 1)
        return;
    ebb_executable_free(program->executable);
    ebb_constants_free(&program->constants);
    ebb_free(program);
}
