/* Real kernels on pooled memory, on the first OpenCL device. */
#include "base/base.h"
#include "counting_device.h"

#include <CL/cl.h>
#include <wspool/opencl.h>
#include <wspool/streams.h>

#define COUNT 65536
#define BYTES (COUNT * sizeof(cl_uint))

static const char *source =
    "kernel void ramp(global uint *out, uint start) {\n"
    "    out[get_global_id(0)] = start + get_global_id(0);\n"
    "}\n"
    "kernel void triple(global uint *out, ulong out_offset, global uint *in, ulong in_offset) {\n"
    "    out[out_offset / 4 + get_global_id(0)] = 3 * in[in_offset / 4 + get_global_id(0)];\n"
    "}\n";

static wsp_device *device;
static cl_context context;
static cl_device_id id;
static cl_command_queue queues[2];
static cl_kernel ramp, triple;

/* Once for all the tests, because building the program takes a while. */
static bool ready(void) {
    if (device)
        return true;
    if (wsp_device_open("opencl:0", &device))
        return false;
    CHECK_OK(wsp_opencl_handles(device, &context, &id, NULL));
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK_OK(clBuildProgram(program, 1, &id, "", NULL, NULL));
    CHECK(ramp = clCreateKernel(program, "ramp", NULL));
    CHECK(triple = clCreateKernel(program, "triple", NULL));
    CHECK_OK(clReleaseProgram(program));
    for (size_t i = 0; i < 2; i++)
        CHECK(queues[i] = clCreateCommandQueue(context, id, 0, NULL));
    return true;
}

#define NEED_OPENCL()                                                                              \
    if (!ready())                                                                                  \
    SKIP(wsp_last_error())

static void launch(cl_command_queue queue, cl_kernel kernel, cl_event after) {
    CHECK_OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){COUNT}, NULL, after != NULL,
                                    after ? &after : NULL, NULL));
}

/* Through a sub-buffer. */
static void queue_ramp(cl_command_queue queue, void *out, cl_uint start, cl_event after) {
    cl_mem sub_buffer = NULL;
    CHECK_OK(wsp_opencl_sub_buffer(device, out, BYTES, &sub_buffer));
    CHECK_OK(clSetKernelArg(ramp, 0, sizeof sub_buffer, &sub_buffer));
    CHECK_OK(clSetKernelArg(ramp, 1, sizeof start, &start));
    launch(queue, ramp, after);
    CHECK_OK(clReleaseMemObject(sub_buffer));
}

/* Through regions and offsets. */
static void queue_triple(cl_command_queue queue, void *out, void *in) {
    for (cl_uint i = 0; i < 2; i++) {
        cl_mem region;
        size_t offset;
        CHECK_OK(wsp_opencl_resolve(device, i ? in : out, &region, &offset));
        CHECK_OK(clSetKernelArg(triple, 2 * i, sizeof region, &region));
        CHECK_OK(clSetKernelArg(triple, 2 * i + 1, sizeof(cl_ulong), &(cl_ulong){offset}));
    }
    launch(queue, triple, NULL);
}

static void check_ramp(cl_command_queue queue, void *ptr, cl_uint start, cl_uint factor) {
    static cl_uint values[COUNT];
    cl_mem region;
    size_t offset;
    CHECK_OK(wsp_opencl_resolve(device, ptr, &region, &offset));
    CHECK_OK(clEnqueueReadBuffer(queue, region, CL_TRUE, offset, BYTES, values, 0, NULL, NULL));
    for (cl_uint i = 0; i < COUNT; i++)
        CHECK_EQ(values[i], factor * (start + i));
}

static wsp_pool *pool_on(wsp_device *on, cl_command_queue queue) {
    wsp_pool_options options = {.struct_size = sizeof options, .stream = queue};
    wsp_pool *pool = NULL;
    CHECK_OK(wsp_pool_create(on, &options, &pool));
    return pool;
}

TEST(kernels_on_two_queues_give_right_results_with_temporaries_freed_early) {
    NEED_OPENCL();
    wsp_shared *shared = NULL;
    CHECK_OK(wsp_shared_create(device, NULL, &shared));
    void *results[32];
    for (cl_uint i = 0; i < 32; i++) {
        cl_command_queue queue = queues[i % 2];
        void *temporary = wsp_shared_alloc(shared, BYTES, queue);
        CHECK(temporary && (results[i] = wsp_shared_alloc(shared, BYTES, queue)));
        queue_ramp(queue, temporary, 1000 * i, NULL);
        queue_triple(queue, results[i], temporary);
        CHECK_OK(wsp_shared_free(shared, temporary));
    }
    for (cl_uint i = 0; i < 32; i++) {
        check_ramp(queues[i % 2], results[i], 1000 * i, 3);
        CHECK_OK(wsp_shared_free(shared, results[i]));
    }
    CHECK_OK(wsp_shared_destroy(shared));
}

TEST(a_late_kernel_on_another_queue_does_not_damage_the_next_buffer) {
    NEED_OPENCL();
    wsp_pool *pool = pool_on(device, queues[0]);
    cl_event gate = clCreateUserEvent(context, NULL);
    void *first = wsp_alloc(pool, BYTES);
    CHECK_OK(wsp_use_on_stream(pool, first, queues[1]));
    queue_ramp(queues[1], first, 7, gate);
    CHECK_OK(wsp_free(pool, first));

    void *second = wsp_alloc(pool, BYTES);
    queue_ramp(queues[0], second, 99, NULL);
    CHECK_OK(clFinish(queues[0]));
    CHECK_OK(clSetUserEventStatus(gate, CL_COMPLETE));
    CHECK_OK(clFinish(queues[1]));
    check_ramp(queues[0], second, 99, 1);
    CHECK_OK(clReleaseEvent(gate));
    CHECK_OK(wsp_free(pool, second));
    CHECK_OK(wsp_trim(pool, 0));
    CHECK_EQ(stats_of(pool).held_bytes, 0);
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(a_device_over_the_callers_context_keeps_its_addresses_to_itself) {
    NEED_OPENCL();
    wsp_device *wrapped = NULL;
    cl_context seen = NULL;
    CHECK_OK(wsp_opencl_wrap(context, id, &wrapped));
    CHECK_OK(wsp_opencl_handles(wrapped, &seen, NULL, NULL));
    CHECK(seen == context);
    wsp_pool *pool = pool_on(wrapped, queues[0]);
    char *ptr = wsp_alloc_with(pool, BYTES, 0, WSP_ZEROED, NULL);
    cl_mem region, same_region;
    size_t offset, further;
    CHECK_OK(wsp_opencl_resolve(wrapped, ptr, &region, &offset));
    CHECK_OK(wsp_opencl_resolve(wrapped, ptr + 5, &same_region, &further));
    CHECK(region == same_region && further == offset + 5);
    CHECK_FAILS(wsp_opencl_resolve(device, ptr, &region, &offset), WSP_E_UNKNOWN_POINTER,
                "not memory of opencl:0");
    CHECK_OK(wsp_free(pool, ptr));
    CHECK_OK(wsp_pool_destroy(pool));
    wsp_device_close(wrapped);
}

TEST(wrong_arguments_are_named) {
    NEED_OPENCL();
    wsp_pool *pool = pool_on(device, NULL);
    char *ptr = wsp_alloc(pool, BYTES);
    cl_mem memory;
    wsp_device *other = NULL;
    CHECK_FAILS(wsp_opencl_sub_buffer(device, ptr + 4, 4, &memory), WSP_E_INVALID, "multiple of");
    CHECK_FAILS(wsp_opencl_sub_buffer(device, ptr, GIB, &memory), WSP_E_INVALID, "past the end");
    CHECK_FAILS(wsp_opencl_sub_buffer(device, NULL, 4, &memory), WSP_E_UNKNOWN_POINTER, "not");
    CHECK_FAILS(wsp_opencl_resolve(device, ptr, &memory, NULL), WSP_E_INVALID, "offset_bytes");
    CHECK_FAILS(wsp_opencl_wrap(NULL, id, &other), WSP_E_INVALID, "context is NULL");
    CHECK_FAILS(wsp_device_open("opencl:9999", &other), WSP_E_INVALID, "the last index is");
    CHECK_OK(wsp_device_open("host", &other));
    CHECK_FAILS(wsp_opencl_handles(other, NULL, NULL, NULL), WSP_E_INVALID, "not an OpenCL");
    wsp_device_close(other);
    CHECK_OK(wsp_free(pool, ptr));
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(a_request_over_the_devices_largest_buffer_says_so) {
    NEED_OPENCL();
    cl_ulong largest = 0;
    CHECK_OK(clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest, &largest, NULL));
    wsp_pool *pool = pool_on(device, NULL);
    CHECK_NULL(wsp_alloc(pool, largest + 1), WSP_E_OUT_OF_MEMORY, "opencl:0");
    CHECK_OK(wsp_pool_destroy(pool));
}

TEST(any_bookkeeping_allocation_may_fail) {
    NEED_OPENCL();
    size_t nth = 0;
    for (bool failed = true; failed; failed = !wspi_fail_allocation(0)) {
        wsp_device *wrapped = NULL;
        wsp_pool *pool = NULL;
        wspi_fail_allocation(++nth);
        void *ptr = wsp_opencl_wrap(context, id, &wrapped) || wsp_pool_create(wrapped, NULL, &pool)
                        ? NULL
                        : wsp_alloc(pool, BYTES);
        CHECK(ptr || wsp_last_status() == WSP_E_OUT_OF_MEMORY);
        CHECK(!ptr || !wsp_free(pool, ptr));
        CHECK_OK(wsp_pool_destroy(pool));
        wsp_device_close(wrapped);
    }
    CHECK(nth > 3);
}
