/* The arithmetic, on dense arrays of float or double that the caller provides. */
#ifndef WSPI_KERNELS_H
#define WSPI_KERNELS_H

#include <stddef.h>

/* `element_bytes` is 4 or 8 throughout, and every side of a matrix fits an int. */
void wspi_add_arrays(size_t element_bytes, size_t count, const void *a, const void *b, void *sum);

void wspi_multiply_matrices(size_t element_bytes, size_t m, size_t k, size_t n, const void *a,
                            const void *b, void *product);

/* One spatial axis of a convolution, in elements. */
typedef struct {
    size_t input, filter, stride, padding, output;
} wspi_axis;

typedef struct {
    size_t element_bytes, batch, channels, filters;
    wspi_axis y, x;
} wspi_convolution;

/* `columns` has room for channels × y.filter × x.filter × y.output × x.output elements.
 * `bias` may be NULL. */
void wspi_convolve(const wspi_convolution *conv, const void *input, const void *weight,
                   const void *bias, void *columns, void *output);

#endif
