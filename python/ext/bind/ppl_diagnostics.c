/* ebbtide/diagnostics.h for Python. Draws and results are contiguous buffers of doubles, which
 * stay doubles even when x64 is off. */
#define EBB_PY_MODULE "ppl_diagnostics"
#include "binding.h"

#include <string.h>

#include "ebbtide/diagnostics.h"

typedef enum { AUTOCOVARIANCE, EFFECTIVE_SIZE, R_HAT, HPDI, SUMMARY } statistic;

static ebb_status compute(statistic which, ebb_chains x, double option, double *out) {
    ebb_context *ctx = ebb_py_context();
    switch (which) {
    case AUTOCOVARIANCE: return ebb_autocovariance(ctx, x, option != 0, out);
    case EFFECTIVE_SIZE: return ebb_effective_sample_size(ctx, x, option != 0, out);
    case R_HAT: return ebb_r_hat(ctx, x, option != 0, out);
    case HPDI: return ebb_hpdi(ctx, x, option, out);
    default: return ebb_summarize(ctx, x, option, out);
    }
}

static bool fill(statistic which, const Py_buffer *draws, double option, const Py_buffer *out) {
    bool fits = draws->ndim == 3 && !strcmp(draws->format, "d") && !strcmp(out->format, "d");
    ebb_chains x = {0};
    if (fits) {
        x = (ebb_chains){draws->buf, draws->shape[0], draws->shape[1], draws->shape[2]};
        int64_t rows[] = {x.nchains * x.ndraws, 1, 1, 2, EBB_SUMMARY_ROWS};
        fits = out->len == rows[which] * x.width * (int64_t)sizeof(double);
    }
    if (!fits) {
        PyErr_SetString(PyExc_ValueError, "the buffers do not suit this statistic");
        return false;
    }
    ebb_py_pause pause = ebb_py_release_gil();
    return ebb_py_acquire_gil(pause, compute(which, x, option, out->buf));
}

static PyObject *with_buffers(statistic which, const ebb_py_arg *a) {
    Py_buffer draws, out;
    if (PyObject_GetBuffer(a[0].object, &draws, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0)
        return NULL;
    bool done = PyObject_GetBuffer(a[2].object, &out,
                                   PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | PyBUF_WRITABLE) == 0;
    if (done) {
        done = fill(which, &draws, a[1].real, &out);
        PyBuffer_Release(&out);
    }
    PyBuffer_Release(&draws);
    return done ? Py_NewRef(Py_None) : NULL;
}

#define STATISTIC(id, which)                                                                       \
    EBB_PY_FUNCTION(id, "draws:o option:d out:o -> None") {                                        \
        return with_buffers(which, a);                                                             \
    }

STATISTIC(autocovariance, AUTOCOVARIANCE)
STATISTIC(effective_sample_size, EFFECTIVE_SIZE)
STATISTIC(r_hat, R_HAT)
STATISTIC(hpdi, HPDI)
STATISTIC(summarize, SUMMARY)
