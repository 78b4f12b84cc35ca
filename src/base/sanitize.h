/* Tells AddressSanitizer and Valgrind which host bytes a program may touch. Both are found at
 * run time, so an ordinary build of the library works with either. */
#ifndef WSPI_SANITIZE_H
#define WSPI_SANITIZE_H

#include "base/base.h"

/* Whether either tool watches this process. Ask once, and keep the answer off the fast path. */
bool wspi_sanitizer_active(void);

/* Any access is an error. */
void wspi_sanitizer_forbid(const void *ptr, size_t bytes);

/* Accessible, with unspecified content. */
void wspi_sanitizer_allow(const void *ptr, size_t bytes);

/* Accessible, with the content that it has. */
void wspi_sanitizer_allow_reading(const void *ptr, size_t bytes);

/* Lets Valgrind say where a block was allocated and freed. The block must not start where one
 * from malloc does. */
void wspi_sanitizer_block_begins(const void *ptr, size_t bytes);
void wspi_sanitizer_block_ends(const void *ptr);

#endif
