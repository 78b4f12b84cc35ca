/* Every call that the library makes to the operating system, threads aside (thread.h). */
#ifndef WSPI_PLATFORM_H
#define WSPI_PLATFORM_H

#include "base/base.h"

#include <stdio.h>

/* ---- Pages (pages.c). Addresses and sizes are multiples of wspi_page_bytes(). ---- */

size_t wspi_page_bytes(void);

/* False under an address-space limit or on a 32-bit system, where reserving far more than is
 * used would starve the rest of the program. */
bool wspi_addresses_are_plentiful(void);

/* Addresses with no access, or NULL. `alignment` is a power of two. */
void *wspi_pages_reserve(size_t bytes, size_t alignment, bool huge);
void wspi_pages_unreserve(void *ptr, size_t bytes);
bool wspi_pages_commit(void *ptr, size_t bytes);
void wspi_pages_decommit(void *ptr, size_t bytes);

/* memset to 0, at any address and size, that leaves untouched pages untouched. */
void wspi_pages_zero(void *ptr, size_t bytes);

/* ---- The process (process.c) ---- */

double wspi_clock_seconds(void);

/* Changes in the child of a fork. */
unsigned long wspi_process_id(void);

/* "1", "on", "yes" or "true", their opposites, or else `otherwise`. */
bool wspi_env_flag(const char *name, bool otherwise);

/* Loads a library for good. NULL on failure, with the loader's words in wsp_last_error(). */
void *wspi_library_open(const char *name);
void *wspi_library_loaded(const char *name); /* only if the process has it; sets no error */
void *wspi_library_symbol(void *library, const char *name);

/* ---- A file that is written whole or not at all (output.c) ---- */

typedef struct {
    FILE *file;
    char *path;
    char *temporary; /* NULL when writing straight to a pipe or a device */
} wspi_output;

wsp_status wspi_output_open(wspi_output *output, const char *path);

/* Closes the file and puts it in place, or reports any write that failed and removes it. */
wsp_status wspi_output_commit(wspi_output *output);
void wspi_output_discard(wspi_output *output);

#endif
