/* Checks the operands, takes the result from the cache, and runs a kernel on it. */
#include "kernels.h"

#include <limits.h>
#include <wspool/ops.h>

/* Values of DLDeviceType and DLDataTypeCode; dlpack.h may be absent. */
enum {
    DEVICE_CPU = 1,
    DEVICE_CUDA_HOST = 3,
    DEVICE_ROCM_HOST = 11,
    CODE_FLOAT = 2
};

/* Sets the error and has the value `status`, in a form that static analysis can follow. */
#define FAIL(status, ...) (wsp_set_error(status, __VA_ARGS__), (status))

/* Valid to the end of the enclosing block. */
#define SHAPE_TEXT(tensor) wsp_shape_text((tensor)->ndim, (tensor)->shape, (char[160]){0}, 160)

static bool on_host(const wsp_tensor *tensor) {
    int type = (int)tensor->device.device_type;
    return type == DEVICE_CPU || type == DEVICE_CUDA_HOST || type == DEVICE_ROCM_HOST;
}

static size_t element_bytes(const wsp_tensor *tensor) {
    return tensor->dtype.bits / 8;
}

/* For a tensor that has been checked. */
static size_t element_count(const wsp_tensor *tensor) {
    size_t count = 1;
    for (int i = 0; i < tensor->ndim; i++)
        count *= (size_t)tensor->shape[i];
    return count;
}

static const void *data_of(const wsp_tensor *tensor) {
    return tensor && tensor->data ? (const char *)tensor->data + tensor->byte_offset : NULL;
}

static bool is_dense(const wsp_tensor *tensor) {
    int64_t stride = 1;
    for (int i = tensor->ndim - 1; tensor->strides && i >= 0; i--) {
        if (tensor->shape[i] != 1 && tensor->strides[i] != stride)
            return false;
        stride *= tensor->shape[i];
    }
    return true;
}

/* `first` is the operand whose dtype the others must have; it is checked first. */
static wsp_status check_operand(const char *what, const wsp_tensor *tensor,
                                const wsp_tensor *first) {
    if (!tensor)
        return FAIL(WSP_E_INVALID, "%s is NULL", what);
    size_t bytes = 0;
    wsp_dtype dtype = tensor->dtype;
    if (wsp_tensor_bytes(dtype, tensor->ndim, tensor->shape, &bytes))
        return FAIL(WSP_E_INVALID, "%s: %s", what, wsp_last_error());
    if (dtype.code != CODE_FLOAT || dtype.lanes != 1 || (dtype.bits != 32 && dtype.bits != 64))
        return FAIL(WSP_E_UNSUPPORTED, "%s has dtype (%u, %u, %u), not float32 or float64", what,
                    dtype.code, dtype.bits, dtype.lanes);
    if (dtype.bits != first->dtype.bits)
        return FAIL(WSP_E_INVALID, "%s is float%u, but the first operand is float%u", what,
                    dtype.bits, first->dtype.bits);
    if (!on_host(tensor))
        return FAIL(WSP_E_UNSUPPORTED, "%s is not in host memory: its device type is %d", what,
                    (int)tensor->device.device_type);
    if (bytes && !is_dense(tensor))
        return FAIL(WSP_E_UNSUPPORTED, "%s is not dense and row-major", what);
    if (bytes && (!tensor->data || (uintptr_t)data_of(tensor) % element_bytes(tensor)))
        return FAIL(WSP_E_INVALID, "%s has %s data", what, tensor->data ? "unaligned" : "NULL");
    return WSP_OK;
}

static wsp_status check_pair(const char *a_name, const wsp_tensor *a, const char *b_name,
                             const wsp_tensor *b, wsp_tensor **out) {
    if (!out)
        return FAIL(WSP_E_INVALID, "out is NULL");
    *out = NULL;
    wsp_status status = check_operand(a_name, a, a);
    return status ? status : check_operand(b_name, b, a);
}

static wsp_status mismatch(const char *verb, const wsp_tensor *a, const wsp_tensor *b,
                           const char *cause) {
    return FAIL(WSP_E_INVALID, "cannot %s shapes %s and %s: %s", verb, SHAPE_TEXT(a), SHAPE_TEXT(b),
                cause);
}

static wsp_status acquire(wsp_tensor_cache *cache, wsp_dtype dtype, int ndim, const int64_t *shape,
                          wsp_tensor **out) {
    wsp_tensor *tensor = wsp_tensor_acquire(cache, dtype, ndim, shape, 0);
    if (!tensor) {
        wsp_status status = wsp_last_status();
        return status ? status : WSP_E_OUT_OF_MEMORY;
    }
    if (!on_host(tensor)) {
        wsp_tensor_release(cache, tensor);
        return FAIL(WSP_E_UNSUPPORTED, "the operations need a cache in host memory");
    }
    *out = tensor;
    return WSP_OK;
}

wsp_status wsp_add(wsp_tensor_cache *cache, const wsp_tensor *a, const wsp_tensor *b,
                   wsp_tensor **out) {
    wsp_status status = check_pair("add: a", a, "add: b", b, out);
    if (status)
        return status;
    bool same = a->ndim == b->ndim;
    for (int i = 0; same && i < a->ndim; i++)
        same = a->shape[i] == b->shape[i];
    if (!same)
        return mismatch("add", a, b, "they differ");
    status = acquire(cache, a->dtype, a->ndim, a->shape, out);
    if (!status)
        wspi_add_arrays(element_bytes(a), element_count(a), data_of(a), data_of(b), (*out)->data);
    return status;
}

static wsp_status check_blas_sizes(int64_t m, int64_t k, int64_t n) {
    if (m <= INT_MAX && k <= INT_MAX && n <= INT_MAX)
        return WSP_OK;
    return FAIL(WSP_E_UNSUPPORTED,
                "a product of (%lld, %lld) and (%lld, %lld) is too large for BLAS", (long long)m,
                (long long)k, (long long)k, (long long)n);
}

wsp_status wsp_matmul(wsp_tensor_cache *cache, const wsp_tensor *a, const wsp_tensor *b,
                      wsp_tensor **out) {
    wsp_status status = check_pair("matmul: a", a, "matmul: b", b, out);
    if (status)
        return status;
    if (a->ndim != 2 || b->ndim != 2)
        return mismatch("multiply", a, b, "both need 2 dimensions");
    if (a->shape[1] != b->shape[0])
        return mismatch("multiply", a, b, "the inner dimensions differ");
    int64_t m = a->shape[0], k = a->shape[1], n = b->shape[1];
    status = check_blas_sizes(m, k, n);
    if (!status)
        status = acquire(cache, a->dtype, 2, (int64_t[]){m, n}, out);
    if (!status)
        wspi_multiply_matrices(element_bytes(a), (size_t)m, (size_t)k, (size_t)n, data_of(a),
                               data_of(b), (*out)->data);
    return status;
}

static wsp_status measure_axis(const wsp_tensor *input, const wsp_tensor *weight,
                               const wsp_conv2d_options *options, int index, wspi_axis *axis) {
    int64_t length = input->shape[2 + index], filter = weight->shape[2 + index];
    int32_t stride = options->stride[index] ? options->stride[index] : 1;
    int32_t padding = options->padding[index];
    if (stride < 0 || padding < 0)
        return FAIL(WSP_E_INVALID, "conv2d: stride %d or padding %d is negative", (int)stride,
                    (int)padding);
    int64_t padded = length + 2 * (int64_t)padding;
    if (padded > INT_MAX)
        return mismatch("convolve", input, weight, "the padded input is too large");
    if (!filter || filter > padded)
        return mismatch("convolve", input, weight,
                        filter ? "the filter is larger than the padded input"
                               : "the filter is empty");
    *axis = (wspi_axis){.input = (size_t)length,
                        .filter = (size_t)filter,
                        .stride = (size_t)stride,
                        .padding = (size_t)padding,
                        .output = (size_t)((padded - filter) / stride + 1)};
    return WSP_OK;
}

static wsp_status check_conv_options(const wsp_conv2d_options *options) {
    if (options->struct_size < sizeof *options || options->struct_size > 4096)
        return FAIL(WSP_E_INVALID, "wsp_conv2d_options.struct_size is %zu: set it to its sizeof",
                    options->struct_size);
    for (size_t i = sizeof *options; i < options->struct_size; i++)
        if (((const unsigned char *)options)[i])
            return FAIL(WSP_E_UNSUPPORTED, "wsp_conv2d_options sets a member that is unknown");
    return WSP_OK;
}

static wsp_status measure_convolution(const wsp_tensor *input, const wsp_tensor *weight,
                                      const wsp_tensor *bias, const wsp_conv2d_options *options,
                                      wspi_convolution *conv) {
    if (input->ndim != 4 || weight->ndim != 4)
        return mismatch("convolve", input, weight, "both need 4 dimensions");
    if (input->shape[1] != weight->shape[1])
        return mismatch("convolve", input, weight, "the channels differ");
    wsp_status status = bias ? check_operand("conv2d: bias", bias, input) : WSP_OK;
    if (status)
        return status;
    if (bias && (bias->ndim != 1 || bias->shape[0] != weight->shape[0]))
        return mismatch("pair", weight, bias, "the bias needs one value for each filter");
    *conv = (wspi_convolution){.element_bytes = element_bytes(input),
                               .batch = (size_t)input->shape[0],
                               .channels = (size_t)input->shape[1],
                               .filters = (size_t)weight->shape[0]};
    status = check_conv_options(options);
    if (!status)
        status = measure_axis(input, weight, options, 0, &conv->y);
    return status ? status : measure_axis(input, weight, options, 1, &conv->x);
}

wsp_status wsp_conv2d(wsp_tensor_cache *cache, const wsp_tensor *input, const wsp_tensor *weight,
                      const wsp_tensor *bias, const wsp_conv2d_options *options, wsp_tensor **out) {
    static const wsp_conv2d_options defaults = {.struct_size = sizeof defaults};
    wspi_convolution conv;
    wsp_status status = check_pair("conv2d: input", input, "conv2d: weight", weight, out);
    if (!status)
        status = measure_convolution(input, weight, bias, options ? options : &defaults, &conv);
    if (status)
        return status;
    int64_t height = (int64_t)conv.y.output, width = (int64_t)conv.x.output;
    int64_t result_shape[] = {input->shape[0], weight->shape[0], height, width};
    int64_t columns_shape[] = {weight->shape[1] * weight->shape[2] * weight->shape[3],
                               height * width};
    wsp_tensor *result = NULL, *columns = NULL;
    status = check_blas_sizes(weight->shape[0], columns_shape[0], columns_shape[1]);
    if (!status)
        status = acquire(cache, input->dtype, 4, result_shape, &result);
    if (status)
        return status;
    status = acquire(cache, input->dtype, 2, columns_shape, &columns);
    if (!status) {
        wspi_convolve(&conv, data_of(input), data_of(weight), data_of(bias), columns->data,
                      result->data);
        status = wsp_tensor_release(cache, columns);
    }
    if (status)
        wsp_tensor_release(cache, result);
    else
        *out = result;
    return status;
}

/* Describes the start of `storage` with the shape of `input`, afresh for each call. */
static wsp_status process_one(const wsp_tensor *storage, size_t index, const wsp_tensor *input,
                              wsp_batch_fn process, void *user) {
    int64_t shape[WSP_MAX_DIMS], strides[WSP_MAX_DIMS], stride = 1;
    for (int i = input->ndim - 1; i >= 0; i--) {
        shape[i] = input->shape[i];
        strides[i] = stride;
        stride *= shape[i] ? shape[i] : 1;
    }
    wsp_tensor view = *storage;
    view.ndim = input->ndim;
    view.shape = shape;
    view.strides = strides;
    return process(user, index, input, &view);
}

wsp_status wsp_batch(wsp_tensor_cache *cache, const wsp_tensor *const *inputs, size_t count,
                     wsp_batch_fn process, void *user) {
    if (!process || (!inputs && count))
        return FAIL(WSP_E_INVALID, "batch: %s is NULL", process ? "inputs" : "process");
    if (!count)
        return WSP_OK;
    const wsp_tensor *largest = inputs[0];
    for (size_t i = 0; i < count; i++) {
        wsp_status status = check_operand("it", inputs[i], inputs[0]);
        if (status)
            return FAIL(status, "batch: input %zu: %s", i, wsp_last_error());
        if (element_count(inputs[i]) > element_count(largest))
            largest = inputs[i];
    }
    wsp_tensor *storage = NULL;
    wsp_status status = acquire(cache, largest->dtype, largest->ndim, largest->shape, &storage);
    for (size_t i = 0; i < count && !status; i++)
        status = process_one(storage, i, inputs[i], process, user);
    wsp_status released = storage ? wsp_tensor_release(cache, storage) : WSP_OK;
    return status ? status : released;
}
