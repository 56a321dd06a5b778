/* Profiles, and the regions that users name in them. Both reach Python as capsules. */
#define EBB_PY_MODULE "profiler"
#include "core.h"

#include <string.h>

#include "base/profile.h"

static const char profile_name[] = "ebbtide.profile", region_name[] = "ebbtide.region";

static void free_profile(PyObject *capsule) {
    ebb_profile_free(PyCapsule_GetPointer(capsule, profile_name));
}

EBB_PY_FUNCTION(start, "-> object") {
    ebb_profile *profile = NULL;
    ebb_status status = ebb_profile_start(ebb_py_context(), &profile);
    if (status)
        return ebb_py_raise(status);
    PyObject *capsule = PyCapsule_New(profile, profile_name, free_profile);
    if (!capsule)
        ebb_profile_free(profile);
    return capsule;
}

static PyObject *text_object(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

/* Gives the fields of each ebb_profile_row, in order. */
EBB_PY_FUNCTION(stop, "profile:o -> list[tuple[Any, ...]]") {
    ebb_profile *profile = PyCapsule_GetPointer(a[0].object, profile_name);
    if (!profile)
        return NULL;
    ebb_status status = ebb_profile_stop(profile);
    PyObject *list = status ? ebb_py_raise(status) : PyList_New(0);
    for (size_t i = 0; list && i < ebb_profile_nrows(profile); i++) {
        const ebb_profile_row *row = ebb_profile_row_at(profile, i);
        PyObject *fields = Py_BuildValue("NsNiLddnnn", text_object(row->name), row->shapes,
                                         text_object(row->file), row->line, (long long)row->calls,
                                         row->seconds, row->self_seconds, (Py_ssize_t)row->bytes,
                                         (Py_ssize_t)row->self_bytes, (Py_ssize_t)row->peak_bytes);
        if (!fields || PyList_Append(list, fields) < 0)
            Py_CLEAR(list);
        Py_XDECREF(fields);
    }
    return list;
}

EBB_PY_FUNCTION(export, "profile:o path:o -> None") {
    const ebb_profile *profile = PyCapsule_GetPointer(a[0].object, profile_name);
    PyObject *path = NULL;
    if (!profile || !PyUnicode_FSConverter(a[1].object, &path))
        return NULL;
    ebb_status status = ebb_profile_export(profile, PyBytes_AsString(path));
    Py_DECREF(path);
    return status ? ebb_py_raise(status) : Py_NewRef(Py_None);
}

typedef struct {
    ebb_span span;
    unsigned long thread;
    bool open;
} region;

/* An open region is left allocated, because its thread's chain of spans still points at it. */
static void free_region(PyObject *capsule) {
    region *self = PyCapsule_GetPointer(capsule, region_name);
    if (!self->open)
        PyMem_Free(self);
}

/* None if no profile is recording. */
EBB_PY_FUNCTION(begin_region, "-> object") {
    if (!ebb_profiling(ebb_py_context()))
        Py_RETURN_NONE;
    region *self = PyMem_Calloc(1, sizeof *self);
    PyObject *capsule = self ? PyCapsule_New(self, region_name, free_region) : PyErr_NoMemory();
    if (!capsule) {
        PyMem_Free(self);
        return NULL;
    }
    self->thread = PyThread_get_thread_ident();
    self->open = ebb_span_begin(ebb_py_context(), &self->span);
    return capsule;
}

EBB_PY_FUNCTION(end_region, "region:o name:s -> None") {
    region *self = PyCapsule_GetPointer(a[0].object, region_name);
    if (!self)
        return NULL;
    if (!self->open || self->thread != PyThread_get_thread_ident())
        return PyErr_Format(PyExc_RuntimeError, "a region ends once, on the thread where it began");
    self->open = false;
    ebb_py_announce_site();
    ebb_span_end(&self->span, &(ebb_span_label){.name = a[1].text});
    Py_RETURN_NONE;
}
