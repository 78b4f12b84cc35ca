/* A convolution is a matrix product: im2col gives each weight of a filter a row that holds the
 * input elements it meets, one for each output position. Zero is all zero bytes in both float
 * types, so im2col only moves bytes. */
#include "kernels.h"

#include <cblas.h>
#include <stdbool.h>
#include <string.h>

void wspi_add_arrays(size_t element_bytes, size_t count, const void *a, const void *b, void *sum) {
    if (element_bytes == sizeof(float))
        for (size_t i = 0; i < count; i++)
            ((float *)sum)[i] = ((const float *)a)[i] + ((const float *)b)[i];
    else
        for (size_t i = 0; i < count; i++)
            ((double *)sum)[i] = ((const double *)a)[i] + ((const double *)b)[i];
}

/* c = a b, or c += a b. BLAS rejects the leading dimension of an empty matrix. */
static void gemm(size_t element_bytes, int m, int k, int n, const void *a, const void *b,
                 bool accumulate, void *c) {
    if (!m || !n || (!k && accumulate))
        return;
    if (!k)
        memset(c, 0, (size_t)m * (size_t)n * element_bytes);
    else if (element_bytes == sizeof(float))
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, accumulate,
                    c, n);
    else
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, accumulate,
                    c, n);
}

void wspi_multiply_matrices(size_t element_bytes, size_t m, size_t k, size_t n, const void *a,
                            const void *b, void *product) {
    gemm(element_bytes, (int)m, (int)k, (int)n, a, b, false, product);
}

/* Copies every `step`th element; a step of 0 repeats one. */
static void gather(size_t element_bytes, char *to, const char *from, size_t step, size_t count) {
    if (step == 1)
        memcpy(to, from, count * element_bytes);
    else if (element_bytes == sizeof(float))
        for (size_t i = 0; i < count; i++)
            ((float *)to)[i] = ((const float *)from)[i * step];
    else
        for (size_t i = 0; i < count; i++)
            ((double *)to)[i] = ((const double *)from)[i * step];
}

/* How many outputs put the filter's element `tap` before `position` of the padded input. */
static size_t outputs_before(const wspi_axis *axis, size_t tap, size_t position) {
    size_t count = position > tap ? (position - tap - 1) / axis->stride + 1 : 0;
    return count < axis->output ? count : axis->output;
}

/* The row of the weight at (tap_y, tap_x), for the channel that starts at element `plane`. */
static void unfold_row(const wspi_convolution *conv, const char *input, size_t plane, size_t tap_y,
                       size_t tap_x, char *row) {
    const wspi_axis *y = &conv->y, *x = &conv->x;
    size_t size = conv->element_bytes;
    size_t first = outputs_before(x, tap_x, x->padding);
    size_t end = outputs_before(x, tap_x, x->padding + x->input);
    for (size_t out_y = 0; out_y < y->output; out_y++, row += x->output * size) {
        size_t in_y = out_y * y->stride + tap_y - y->padding; /* wraps around in the top padding */
        if (in_y >= y->input || first == end) {
            memset(row, 0, x->output * size);
            continue;
        }
        size_t from = plane + in_y * x->input + first * x->stride + tap_x - x->padding;
        memset(row, 0, first * size);
        gather(size, row + first * size, input + from * size, x->stride, end - first);
        memset(row + end * size, 0, (x->output - end) * size);
    }
}

void wspi_convolve(const wspi_convolution *conv, const void *input, const void *weight,
                   const void *bias, void *columns, void *output) {
    size_t size = conv->element_bytes, positions = conv->y.output * conv->x.output;
    size_t taps = conv->y.filter * conv->x.filter, rows = conv->channels * taps;
    for (size_t image = 0; image < conv->batch && conv->filters; image++) {
        for (size_t row = 0; row < rows; row++) {
            size_t plane = (image * conv->channels + row / taps) * conv->y.input * conv->x.input;
            unfold_row(conv, input, plane, row % taps / conv->x.filter, row % conv->x.filter,
                       (char *)columns + row * positions * size);
        }
        char *result = (char *)output + image * conv->filters * positions * size;
        for (size_t filter = 0; bias && filter < conv->filters; filter++)
            gather(size, result + filter * positions * size, (const char *)bias + filter * size, 0,
                   positions);
        gemm(size, (int)conv->filters, (int)rows, (int)positions, weight, columns, bias != NULL,
             result);
    }
}
