/* The part of OpenCL 1.2 that wspool calls. tests/device/opencl_declarations.c checks every line
 * of this against Khronos's headers. */
#ifndef WSPI_OPENCL_API_H
#define WSPI_OPENCL_API_H

#include <wspool/opencl.h>

typedef struct _cl_platform_id *wspi_cl_platform;
typedef struct _cl_device_id *wspi_cl_device;
typedef struct _cl_context *wspi_cl_context;
typedef struct _cl_command_queue *wspi_cl_queue;
typedef struct _cl_mem *wspi_cl_mem;
typedef struct _cl_event *wspi_cl_event;

#define WSPI_OPENCL_CONSTANTS(X)                                                                   \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)                                                        \
    X(CL_OUT_OF_RESOURCES, -5)                                                                     \
    X(CL_OUT_OF_HOST_MEMORY, -6)                                                                   \
    X(CL_INVALID_DEVICE, -33)                                                                      \
    X(CL_INVALID_CONTEXT, -34)                                                                     \
    X(CL_INVALID_COMMAND_QUEUE, -36)                                                               \
    X(CL_INVALID_BUFFER_SIZE, -61)                                                                 \
    X(CL_COMPLETE, 0)                                                                              \
    X(CL_MEM_READ_WRITE, 1)                                                                        \
    X(CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 2)                                                  \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)                                                        \
    X(CL_DEVICE_MEM_BASE_ADDR_ALIGN, 0x1019)                                                       \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)                                                           \
    X(CL_DEVICE_NAME, 0x102B)                                                                      \
    X(CL_CONTEXT_PLATFORM, 0x1084)                                                                 \
    X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3)                                                   \
    X(CL_BUFFER_CREATE_TYPE_REGION, 0x1220)

#define WSPI_OPENCL_CONSTANT(name, value) WSPI_##name = (value),
enum {
    WSPI_OPENCL_CONSTANTS(WSPI_OPENCL_CONSTANT)
};
#define WSPI_CL_DEVICE_TYPE_ALL 0xFFFFFFFFu

/* The last parameters of every call that queues a command. */
#define WSPI_CL_EVENTS uint32_t, const wspi_cl_event *, wspi_cl_event *

/* X(result, symbol, parameters) */
#define WSPI_OPENCL_FUNCTIONS(X)                                                                   \
    X(int32_t, clGetPlatformIDs, (uint32_t, wspi_cl_platform *, uint32_t *))                       \
    X(int32_t, clGetDeviceIDs,                                                                     \
      (wspi_cl_platform, uint64_t, uint32_t, wspi_cl_device *, uint32_t *))                        \
    X(int32_t, clGetDeviceInfo, (wspi_cl_device, uint32_t, size_t, void *, size_t *))              \
    X(wspi_cl_context, clCreateContext,                                                            \
      (const intptr_t *, uint32_t, const wspi_cl_device *,                                         \
       void (*)(const char *, const void *, size_t, void *), void *, int32_t *))                   \
    X(int32_t, clRetainContext, (wspi_cl_context))                                                 \
    X(int32_t, clReleaseContext, (wspi_cl_context))                                                \
    X(wspi_cl_queue, clCreateCommandQueue, (wspi_cl_context, wspi_cl_device, uint64_t, int32_t *)) \
    X(int32_t, clReleaseCommandQueue, (wspi_cl_queue))                                             \
    X(int32_t, clFlush, (wspi_cl_queue))                                                           \
    X(int32_t, clFinish, (wspi_cl_queue))                                                          \
    X(wspi_cl_mem, clCreateBuffer, (wspi_cl_context, uint64_t, size_t, void *, int32_t *))         \
    X(wspi_cl_mem, clCreateSubBuffer, (wspi_cl_mem, uint64_t, uint32_t, const void *, int32_t *))  \
    X(int32_t, clReleaseMemObject, (wspi_cl_mem))                                                  \
    X(int32_t, clEnqueueMigrateMemObjects,                                                         \
      (wspi_cl_queue, uint32_t, const wspi_cl_mem *, uint64_t, WSPI_CL_EVENTS))                    \
    X(int32_t, clEnqueueFillBuffer,                                                                \
      (wspi_cl_queue, wspi_cl_mem, const void *, size_t, size_t, size_t, WSPI_CL_EVENTS))          \
    X(int32_t, clEnqueueCopyBuffer,                                                                \
      (wspi_cl_queue, wspi_cl_mem, wspi_cl_mem, size_t, size_t, size_t, WSPI_CL_EVENTS))           \
    X(int32_t, clEnqueueMarkerWithWaitList, (wspi_cl_queue, WSPI_CL_EVENTS))                       \
    X(int32_t, clGetEventInfo, (wspi_cl_event, uint32_t, size_t, void *, size_t *))                \
    X(int32_t, clWaitForEvents, (uint32_t, const wspi_cl_event *))                                 \
    X(int32_t, clReleaseEvent, (wspi_cl_event))

#endif
