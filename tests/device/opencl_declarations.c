/* Checks src/device/opencl/api.h against Khronos's headers, by compiling. */
#include "device/opencl/api.h"

#include <CL/cl.h>

#define SAME_CONSTANT(name, value) _Static_assert((name) == (value), #name);
WSPI_OPENCL_CONSTANTS(SAME_CONSTANT)
_Static_assert(CL_DEVICE_TYPE_ALL == WSPI_CL_DEVICE_TYPE_ALL, "CL_DEVICE_TYPE_ALL");

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define SAME_SIGNATURE(result, name, parameters)                                                   \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);
/* NOLINTEND(bugprone-macro-parentheses) */
WSPI_OPENCL_FUNCTIONS(SAME_SIGNATURE)
