/* Operations that compute in pooled memory: libwspool_ops, over CBLAS.
 *
 * Inputs are dense row-major float32 or float64 tensors in host memory, from any source, all of
 * one dtype. A result comes from `cache`, which must be on the host too, and the caller releases
 * it with wsp_tensor_release. On failure *out is NULL and nothing is left acquired. Each call
 * follows the thread rule of the cache. */
#ifndef WSPOOL_OPS_H
#define WSPOOL_OPS_H

#include <wspool/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* a + b, of one shape. */
WSP_API wsp_status wsp_add(wsp_tensor_cache *cache, const wsp_tensor *a, const wsp_tensor *b,
                           wsp_tensor **out);

/* (m, k) times (k, n). */
WSP_API wsp_status wsp_matmul(wsp_tensor_cache *cache, const wsp_tensor *a, const wsp_tensor *b,
                              wsp_tensor **out);

typedef struct {
    size_t struct_size;
    int32_t stride[2];  /* down and across; 0 is 1 */
    int32_t padding[2]; /* rows of zeros above and below, and columns left and right */
} wsp_conv2d_options;

/* The convolution of neural networks, which does not flip the filter. `input` is (batch,
 * channels, height, width), `weight` is (filters, channels, height, width), and `bias` is
 * (filters) or NULL. `options` may be NULL. One image's im2col matrix is taken from the cache
 * for the length of the call. */
WSP_API wsp_status wsp_conv2d(wsp_tensor_cache *cache, const wsp_tensor *input,
                              const wsp_tensor *weight, const wsp_tensor *bias,
                              const wsp_conv2d_options *options, wsp_tensor **out);

/* `buffer` has the dtype and shape of `input`, and unspecified content. It is the callback's
 * until it returns. */
typedef wsp_status (*wsp_batch_fn)(void *user, size_t index, const wsp_tensor *input,
                                   wsp_tensor *buffer);

/* Calls `process` for each input in turn, with one buffer that is large enough for any of them.
 * Stops at the first failure, and returns it. */
WSP_API wsp_status wsp_batch(wsp_tensor_cache *cache, const wsp_tensor *const *inputs, size_t count,
                             wsp_batch_fn process, void *user);

#ifdef __cplusplus
}
#endif
#endif
