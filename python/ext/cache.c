/* The Cache type. The live ones are listed, so that all can be cleared or measured. */
#define EBB_PY_MODULE "_core"
#include "core.h"

static ebb_py_cache *caches;

static PyObject *cache_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"max_bytes", NULL};
    Py_ssize_t max_bytes = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|n:Cache", names, &max_bytes))
        return NULL;
    ebb_py_cache *self = (ebb_py_cache *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->next = caches;
    self->link = &caches;
    if (caches)
        caches->link = &self->next;
    caches = self;
    ebb_status status = ebb_cache_new(ebb_py.ctx, (size_t)max_bytes, &self->cache);
    if (status) {
        Py_DECREF(self);
        return ebb_py_raise(status);
    }
    self->site = ebb_py_user_site();
    return (PyObject *)self;
}

static void cache_dealloc(PyObject *object) {
    ebb_py_cache *self = (ebb_py_cache *)object;
    *self->link = self->next;
    if (self->next)
        self->next->link = self->link;
    ebb_cache_free(self->cache);
    Py_XDECREF(self->site.code);
    ebb_py_free_instance(object);
}

static PyObject *cache_clear(PyObject *self, EBB_PY_UNUSED PyObject *unused) {
    ebb_cache_clear(((ebb_py_cache *)self)->cache);
    Py_RETURN_NONE;
}

static PyObject *get_nbytes(PyObject *self, EBB_PY_UNUSED void *unused) {
    return PyLong_FromSize_t(ebb_cache_bytes(((ebb_py_cache *)self)->cache));
}

static PyObject *get_compilations(PyObject *self, EBB_PY_UNUSED void *unused) {
    return PyLong_FromSize_t(ebb_cache_compilations(((ebb_py_cache *)self)->cache));
}

static PyObject *get_site(PyObject *self, EBB_PY_UNUSED void *unused) {
    return ebb_py_site_object(((ebb_py_cache *)self)->site);
}

static PyMethodDef methods[] = {{"clear", cache_clear, METH_NOARGS, NULL}, {0}};

static PyGetSetDef attributes[] = {
    {.name = "nbytes", .get = get_nbytes},
    {.name = "compilations", .get = get_compilations},
    {.name = "site", .get = get_site},
    {0},
};

EBB_PY_SETUP(cache) {
    PyType_Slot slots[] = {
        {Py_tp_new, (void *)cache_new},
        {Py_tp_dealloc, (void *)cache_dealloc},
        {Py_tp_methods, methods},
        {Py_tp_getset, attributes},
        {0, NULL},
    };
    PyType_Spec spec = {"ebbtide._core.Cache", sizeof(ebb_py_cache), 0, Py_TPFLAGS_DEFAULT, slots};
    return (ebb_py.cache_type = ebb_py_add_type(module, &spec));
}

EBB_PY_FUNCTION(live_caches, "") {
    PyObject *list = PyList_New(0);
    for (ebb_py_cache *cache = caches; list && cache; cache = cache->next)
        if (PyList_Append(list, (PyObject *)cache) < 0)
            Py_CLEAR(list);
    return list;
}
