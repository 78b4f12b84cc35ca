/* Element types and tensor descriptions, as DLPack defines them.
 *
 * Where <dlpack/dlpack.h> can be included, or a copy of it already was, wsp_tensor is DLTensor and
 * wsp_dtype is DLDataType. Otherwise they are structs with the same members and layout. Define
 * WSP_NO_DLPACK to keep this header from looking for it. */
#ifndef WSPOOL_DTYPE_H
#define WSPOOL_DTYPE_H

#include <wspool/wspool.h>

#if !defined(WSP_NO_DLPACK) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifdef DLPACK_DLPACK_H_
typedef DLDataType wsp_dtype;
typedef DLTensor wsp_tensor;
#else
typedef struct {
    uint8_t code; /* a DLDataTypeCode */
    uint8_t bits;
    uint16_t lanes;
} wsp_dtype;

typedef struct {
    void *data;
    struct {
        int32_t device_type; /* a DLDeviceType; 1 is the CPU */
        int32_t device_id;
    } device;
    int32_t ndim;
    wsp_dtype dtype;
    int64_t *shape;
    int64_t *strides; /* in elements */
    uint64_t byte_offset;
} wsp_tensor;
#endif

/* The most dimensions that a shape may have. */
#define WSP_MAX_DIMS 16

static inline wsp_dtype wsp_scalar_dtype(uint8_t code, uint8_t bits) {
    wsp_dtype dtype = {code, bits, 1};
    return dtype;
}

#define WSP_INT8 wsp_scalar_dtype(0, 8)
#define WSP_INT16 wsp_scalar_dtype(0, 16)
#define WSP_INT32 wsp_scalar_dtype(0, 32)
#define WSP_INT64 wsp_scalar_dtype(0, 64)
#define WSP_UINT8 wsp_scalar_dtype(1, 8)
#define WSP_FLOAT16 wsp_scalar_dtype(2, 16)
#define WSP_FLOAT32 wsp_scalar_dtype(2, 32)
#define WSP_FLOAT64 wsp_scalar_dtype(2, 64)
#define WSP_BFLOAT16 wsp_scalar_dtype(4, 16)

/* The size of a dense tensor, with elements under 8 bits packed. A dimension of 0 gives 0 bytes.
 * WSP_E_INVALID for a negative dimension, or a size that overflows. Any thread. */
WSP_API wsp_status wsp_tensor_bytes(wsp_dtype dtype, int ndim, const int64_t *shape, size_t *bytes);

/* Writes a shape as "(2, 3)", cut short if `capacity` is too small, and returns `text`. */
WSP_API const char *wsp_shape_text(int ndim, const int64_t *shape, char *text, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
