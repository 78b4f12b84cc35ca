/* An OpenCL kernel on a pooled buffer. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <wspool/opencl.h>

#include <stdio.h>

static const char *source = "kernel void squares(global int *out) {\n"
                            "    out[get_global_id(0)] = get_global_id(0) * get_global_id(0);\n"
                            "}\n";

static bool run(wsp_device *device, wsp_pool *pool, cl_command_queue queue, cl_kernel kernel) {
    cl_int values[100] = {0};
    size_t count = 100;
    cl_mem buffer = NULL;
    void *ptr = wsp_alloc(pool, sizeof values);
    if (!ptr || wsp_opencl_sub_buffer(device, ptr, sizeof values, &buffer))
        return false;
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &count, NULL, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, sizeof values, values, 0, NULL, NULL);
    clReleaseMemObject(buffer);
    wsp_free(pool, ptr); /* as soon as the work is queued */
    return clFinish(queue) == CL_SUCCESS && values[99] == 99 * 99;
}

int main(void) {
    wsp_device *device = NULL;
    wsp_pool *pool = NULL;
    cl_context context;
    cl_command_queue queue;
    if (wsp_device_open("opencl:0", &device) || wsp_pool_create(device, NULL, &pool) ||
        wsp_opencl_handles(device, &context, NULL, &queue)) {
        fprintf(stderr, "skipped: %s\n", wsp_last_error());
        return 77;
    }
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "squares", NULL);
    bool right = run(device, pool, queue, kernel);
    puts(right ? "the squares are right" : "the kernel failed");
    clReleaseKernel(kernel);
    clReleaseProgram(program);
    wsp_device_close(device);
    return wsp_pool_destroy(pool) || !right;
}
