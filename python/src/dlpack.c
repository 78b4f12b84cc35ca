/* DLPack capsules over a Python object's memory. The structs are DLPack's ABI, declared here
 * because the versioned one is newer than the dlpack.h of many systems. */
#include "native.h"

typedef struct {
    void *data;
    int32_t device_type, device_index;
    int32_t ndim;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *owner;
    void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *owner;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

typedef struct {
    union {
        dl_legacy legacy;
        dl_versioned versioned;
    };
    int64_t extents[]; /* the shape, then the strides */
} dl_export;

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

/* A consumer may call this on any thread, and even after Python has exited. */
static void release_export(void *export, PyObject *owner) {
    free(export);
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(owner);
    PyGILState_Release(gil);
}

static void delete_legacy(dl_legacy *self) {
    release_export(self, self->owner);
}

static void delete_versioned(dl_versioned *self) {
    release_export(self, self->owner);
}

/* A consumer renames the capsule when it takes over the duty to call the deleter. */
static void delete_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, versioned_name))
        delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
    else if (PyCapsule_IsValid(capsule, legacy_name))
        delete_legacy(PyCapsule_GetPointer(capsule, legacy_name));
}

/* dlpack_capsule(owner, address, (device type, index), (type code, bits), shape, versioned), for
 * a C-contiguous tensor whose size the caller has checked. */
PyObject *wspy_dlpack_capsule(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *owner, *shape;
    unsigned long long address;
    int versioned;
    dl_tensor tensor = {.type_lanes = 1};
    if (!PyArg_ParseTuple(args, "OK(ii)(bb)O!p", &owner, &address, &tensor.device_type,
                          &tensor.device_index, &tensor.type_code, &tensor.type_bits, &PyTuple_Type,
                          &shape, &versioned))
        return NULL;
    tensor.data = (void *)(uintptr_t)address;
    tensor.ndim = (int32_t)PyTuple_GET_SIZE(shape);
    dl_export *export = malloc(sizeof *export + 2 * (size_t)tensor.ndim * sizeof(int64_t));
    if (!export)
        return PyErr_NoMemory();
    tensor.shape = export->extents;
    tensor.strides = export->extents + tensor.ndim;
    uint64_t stride = 1;
    for (int32_t i = tensor.ndim - 1; i >= 0; i--) {
        tensor.shape[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(shape, i));
        tensor.strides[i] = (int64_t)stride;
        stride *= tensor.shape[i] > 0 ? (uint64_t)tensor.shape[i] : 1;
    }
    if (versioned)
        export->versioned = (dl_versioned){1, 0, owner, delete_versioned, 0, tensor};
    else
        export->legacy = (dl_legacy){tensor, owner, delete_legacy};
    const char *name = versioned ? versioned_name : legacy_name;
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(export, name, delete_unused);
    if (capsule)
        Py_INCREF(owner);
    else
        free(export);
    return capsule;
}
