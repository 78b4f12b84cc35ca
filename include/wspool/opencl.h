/* Pooled buffers in OpenCL kernels. Needs no OpenCL header, and agrees with <CL/cl.h>.
 *
 * On an OpenCL device, a pool's pointers are addresses with no memory behind them. Arithmetic
 * within a buffer works; the calls here turn the result into something a kernel takes. A stream
 * is an in-order cl_command_queue of the device's context, and NULL is the device's own queue.
 * Any thread may call these. */
#ifndef WSPOOL_OPENCL_H
#define WSPOOL_OPENCL_H

#include <wspool/wspool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct _cl_context;
struct _cl_device_id;
struct _cl_command_queue;
struct _cl_mem;

/* A device over the caller's context, which it retains. "opencl:N" makes a context of its own. */
WSP_API wsp_status wsp_opencl_wrap(struct _cl_context *context, struct _cl_device_id *id,
                                   wsp_device **out);

/* Borrowed: valid as long as the device. Any output may be NULL. WSP_E_INVALID, here and below,
 * if the device is not an OpenCL one. */
WSP_API wsp_status wsp_opencl_handles(const wsp_device *device, struct _cl_context **context,
                                      struct _cl_device_id **id, struct _cl_command_queue **queue);

/* The region that holds `ptr`, and the offset into it. The region is borrowed: valid while the
 * buffer is live. A search over the regions, with no driver call. WSP_E_UNKNOWN_POINTER if none
 * holds it. */
WSP_API wsp_status wsp_opencl_resolve(const wsp_device *device, const void *ptr,
                                      struct _cl_mem **region, size_t *offset_bytes);

/* A sub-buffer of `bytes` at `ptr`, for a kernel that takes no offset. `ptr` is aligned to the
 * device's granule, as the start of every buffer is. The caller owns the sub-buffer, and may
 * clReleaseMemObject it as soon as its kernels are queued. One driver call. */
WSP_API wsp_status wsp_opencl_sub_buffer(const wsp_device *device, const void *ptr, size_t bytes,
                                         struct _cl_mem **out);

#ifdef __cplusplus
}
#endif
#endif
