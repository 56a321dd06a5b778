/* Releasing the GIL, and letting Ctrl-C reach the C code that runs meanwhile.
 *
 * Python's own handler only notes a signal for the interpreter to act on later. Ours goes in front
 * of it, and cancels the context if the main thread is inside the library. */
#define EBB_PY_MODULE "_core"
#include "core.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "base/profile.h"

enum { CHECK_HANDLER_EVERY_NS = 2000000 };

static unsigned long main_thread;
static atomic_int main_depth; /* Calls that the main thread is inside; callbacks may nest them. */
static atomic_bool interrupted;
static void (*_Atomic python_handler)(int);

static void on_interrupt(int number) {
    python_handler(number);
    if (main_depth == 0)
        return;
    interrupted = true;
    ebb_set_cancelled(ebb_py.ctx, true);
    /* If this is another thread, the main one may have left since the test above. */
    if (main_depth == 0)
        ebb_set_cancelled(ebb_py.ctx, false);
}

/* Looking at the handler costs a system call, so brief calls in quick succession share one look. */
static bool looked_recently(void) {
    static int64_t looked_ns;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t now_ns = now.tv_sec * 1000000000 + now.tv_nsec;
    if (now_ns - looked_ns < CHECK_HANDLER_EVERY_NS)
        return true;
    looked_ns = now_ns;
    return false;
}

/* signal.signal replaces our handler, and Jupyter calls it for every cell. */
static void install_handler(void) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) || (action.sa_flags & SA_SIGINFO))
        return;
    void (*handler)(int) = action.sa_handler;
    if (handler == on_interrupt || handler == SIG_DFL || handler == SIG_IGN)
        return;
    /* Any other C handler may pass the signal on to ours, which must not pass it back. */
    if (python_handler && handler != python_handler)
        return;
    python_handler = handler;
    action.sa_handler = on_interrupt;
    sigaction(SIGINT, &action, NULL);
}

static ebb_py_pause release_gil(bool briefly) {
    bool on_main = PyThread_get_thread_ident() == main_thread;
    ebb_py_mark_caller();
    if (ebb_profiling(ebb_py.ctx))
        ebb_py_announce_site();
    if (on_main) {
        if (!briefly || !looked_recently())
            install_handler();
        main_depth++;
    }
    return (ebb_py_pause){PyEval_SaveThread(), on_main};
}

ebb_py_pause ebb_py_release_gil(void) {
    return release_gil(false);
}

ebb_py_pause ebb_py_release_gil_briefly(void) {
    return release_gil(true);
}

bool ebb_py_acquire_gil_or_retry(ebb_py_pause pause, ebb_status status, bool *retry) {
    bool signalled = false;
    if (pause.interruptible) {
        main_depth--;
        signalled = interrupted;
        if (signalled) {
            interrupted = false;
            ebb_set_cancelled(ebb_py.ctx, false);
        }
    }
    PyEval_RestoreThread(pause.thread);
    if (!status)
        return true;
    if (signalled && PyErr_CheckSignals() < 0)
        return false;
    if (retry && status == EBB_ERR_CANCELLED && PyDict_Size(ebb_py.deferred) == 0) {
        *retry = true;
        return false;
    }
    return ebb_py_raise(status);
}

bool ebb_py_acquire_gil(ebb_py_pause pause, ebb_status status) {
    return ebb_py_acquire_gil_or_retry(pause, status, NULL);
}

static void after_fork_in_child(void) {
    unsigned long thread = PyThread_get_thread_ident();
    if (thread != main_thread)
        main_depth = 0;
    main_thread = thread;
    interrupted = false;
    ebb_set_cancelled(ebb_py.ctx, false);
}

EBB_PY_SETUP(interrupt) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident)
        main_thread = PyLong_AsUnsignedLong(ident);
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    pthread_atfork(NULL, NULL, after_fork_in_child);
    return !PyErr_Occurred();
}
