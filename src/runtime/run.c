/* Running closures: once, on arrays; or again and again, on the caller's buffers. */
#include "base/error.h"
#include "base/float_mode.h"
#include "graph/graph.h"
#include "graph/profiled.h"
#include "runtime/call.h"
#include "runtime/ready.h"
#include "runtime/runner.h"

enum { FEW_BUFFERS = 32, CACHE_LINE_BYTES = 64 };

static ebb_status check_closure(const ebb_closure *f) {
    if (!f)
        return ebb_fail(EBB_ERR_VALUE, "the closure to run is NULL");
    const ebb_body *body = f->body;
    for (size_t i = 0; i < f->ncaptures; i++)
        if (!f->captures[i].array)
            return ebb_fail(EBB_ERR_ESCAPED, "a closure that captured a traced value cannot run");
    for (uint32_t i = 0; i < body->noutputs; i++)
        if (ebb_body_output_type(body, i).dtype == EBB_STACK)
            return ebb_fail(EBB_ERR_TYPE, "a stack cannot leave the program that made it");
    return EBB_OK;
}

static ebb_status check_arguments(const ebb_closure *f, ebb_array *const *args) {
    for (size_t i = 0; i < ebb_closure_ninputs(f); i++) {
        if (!args || !args[i])
            return ebb_fail(EBB_ERR_VALUE, "argument %zu is NULL", i);
        ebb_type given = ebb_array_type(args[i]), wanted = f->body->nodes[i].type;
        if (!ebb_same_type(given, wanted))
            return ebb_fail(ebb_same_shape(given, wanted) ? EBB_ERR_TYPE : EBB_ERR_SHAPE,
                            "argument %zu is %s, but the function was traced for %s", i,
                            ebb_type_text(given).text, ebb_type_text(wanted).text);
    }
    return EBB_OK;
}

static void bind_captures(const ebb_closure *f, const void **buffers) {
    for (size_t i = 0; i < f->ncaptures; i++)
        buffers[ebb_closure_ninputs(f) + i] = ebb_array_data(f->captures[i].array);
}

static ebb_status make_results(const ebb_closure *f, const ebb_program *program,
                               const ebb_lifted *lifted, ebb_array *const *args,
                               ebb_array **results) {
    const ebb_body *body = f->body;
    size_t ninputs = body->ninputs + lifted->count, count = ninputs + body->noutputs;
    const void *few[FEW_BUFFERS], **buffers = few;
    if (count > FEW_BUFFERS)
        buffers = ebb_calloc(body->ctx, EBB_MEM_SCRATCH, count, sizeof *buffers);
    if (!buffers)
        return EBB_ERR_NOMEM;
    for (size_t i = 0; i < body->ninputs - f->ncaptures; i++)
        buffers[i] = ebb_array_data(args[i]);
    bind_captures(f, buffers);
    for (size_t i = 0; i < lifted->count; i++)
        buffers[body->ninputs + i] = lifted->buffers[i];
    ebb_status status = EBB_OK;
    for (uint32_t i = 0; i < body->noutputs && !status; i++) {
        status = ebb_array_new(body->ctx, ebb_body_output_type(body, i), NULL, &results[i]);
        buffers[ninputs + i] = status ? NULL : ebb_array_data(results[i]);
    }
    if (!status)
        status = ebb_call_once(program, buffers);
    if (buffers != few)
        ebb_free(buffers);
    return status;
}

ebb_status ebb_run(const ebb_closure *f, ebb_cache *cache, ebb_array *const *args,
                   ebb_array **results) {
    EBB_DEFAULT_FLOAT_MODE;
    size_t nresults = ebb_closure_noutputs(f);
    if (nresults && !results)
        return ebb_fail(EBB_ERR_VALUE, "there is no room for %zu results", nresults);
    for (size_t i = 0; i < nresults; i++)
        results[i] = NULL;
    ebb_program *program = NULL;
    ebb_status status = check_arguments(f, args);
    if (status || (status = check_closure(f)))
        return status;
    ebb_lifted lifted;
    lifted.count = 0;
    status = cache ? ebb_cache_get(cache, f->body, ebb_current_options(f->body->ctx), &program)
                   : ebb_ready_program(f->body, &lifted, &program);
    if (status)
        return status;
    ebb_span span;
    bool profiled = ebb_span_begin(f->body->ctx, &span);
    status = make_results(f, program, &lifted, args, results);
    if (profiled)
        ebb_span_end_body(&span, NULL, f->body);
    ebb_program_release(program);
    for (size_t i = 0; status && i < nresults; i++) {
        ebb_array_release(results[i]);
        results[i] = NULL;
    }
    return status;
}

ebb_status ebb_evaluate(ebb_graph *g, ebb_val x, ebb_array **out) {
    ebb_closure *f = NULL;
    ebb_val *computed = NULL;
    ebb_array **arrays = NULL;
    *out = NULL;
    ebb_status status = ebb_graph_extract(g, x, &f, &computed);
    size_t count = status ? 0 : ebb_closure_noutputs(f);
    if (!status &&
        !(arrays = ebb_alloc(f->body->ctx, EBB_MEM_SCRATCH, count * sizeof(ebb_array *))))
        status = EBB_ERR_NOMEM;
    if (!status && !(status = ebb_run(f, NULL, NULL, arrays))) {
        ebb_graph_remember(g, computed, arrays, count);
        *out = arrays[0];
        for (size_t i = 1; i < count; i++)
            ebb_array_release(arrays[i]);
    }
    ebb_free(arrays);
    ebb_free(computed);
    ebb_closure_release(f);
    return status;
}

struct ebb_runner {
    ebb_closure *f;
    ebb_program *program;
    ebb_call call;
    size_t nargs;
    const void *buffers[];
};

ebb_status ebb_runner_new(ebb_closure *f, ebb_cache *cache, ebb_runner **out) {
    return ebb_runner_on_lanes(f, (ebb_lanes){0}, cache, out);
}

ebb_status ebb_runner_on_lanes(ebb_closure *f, ebb_lanes lanes, ebb_cache *cache,
                               ebb_runner **out) {
    *out = NULL;
    ebb_program *program = NULL;
    ebb_status status = check_closure(f);
    if (status)
        return status;
    ebb_compile_options options = ebb_current_options(f->body->ctx);
    options.lanes = lanes;
    status = cache ? ebb_cache_get(cache, f->body, options, &program)
                   : ebb_compile(f->body, options, false, &program);
    if (status)
        return status;
    size_t count = (size_t)f->body->ninputs + f->body->noutputs;
    /* The spare line keeps what each call writes away from another thread's runner. */
    size_t bytes = sizeof(ebb_runner) + count * sizeof(void *) + CACHE_LINE_BYTES;
    ebb_runner *runner = ebb_alloc(program->ctx, EBB_MEM_SCRATCH, bytes);
    if (!runner) {
        ebb_program_release(program);
        return EBB_ERR_NOMEM;
    }
    runner->f = ebb_closure_retain(f);
    runner->program = program;
    runner->nargs = lanes.count ? lanes.ninputs : ebb_closure_ninputs(f);
    bind_captures(f, runner->buffers);
    status = ebb_call_open(&runner->call, program, NULL, 0);
    if (status)
        ebb_runner_free(runner);
    else
        *out = runner;
    return status;
}

ebb_status ebb_runner_call(ebb_runner *runner, const void *const *args, void *const *results) {
    EBB_DEFAULT_FLOAT_MODE;
    return ebb_runner_repeat(runner, args, results);
}

ebb_status ebb_runner_repeat(ebb_runner *runner, const void *const *args, void *const *results) {
    const ebb_body *body = runner->f->body;
    for (size_t i = 0; i < runner->nargs; i++)
        runner->buffers[i] = args[i];
    for (uint32_t i = 0; i < body->noutputs; i++)
        runner->buffers[body->ninputs + i] = results[i];
    ebb_span span;
    bool profiled = ebb_span_begin(body->ctx, &span);
    ebb_status status = ebb_call_run(&runner->call, runner->buffers);
    if (profiled)
        ebb_span_end_body(&span, NULL, body);
    return status;
}

ebb_cost ebb_runner_cost(const ebb_runner *runner) {
    return runner->program->cost;
}

size_t ebb_runner_scratch_bytes(const ebb_runner *runner) {
    const ebb_program *program = runner->program;
    size_t for_a_task = program->task_scratch_bytes + program->task_frame_bytes;
    return program->scratch_bytes + program->frame_bytes +
           (size_t)ebb_get_num_threads(program->ctx) * for_a_task;
}

void ebb_runner_free(ebb_runner *runner) {
    if (!runner)
        return;
    ebb_call_close(&runner->call);
    ebb_program_release(runner->program);
    ebb_closure_release(runner->f);
    ebb_free(runner);
}
