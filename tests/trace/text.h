/* Traces and tables that live in strings. */
#ifndef TEXT_H
#define TEXT_H

#include "check.h"

#include <wspool/trace.h>

/* A wsp_read_fn over a `const char **`. It gives a few bytes at a time, as a pipe may. */
wsp_status text_read(void *cursor, void *buffer, size_t capacity, size_t *count);

wsp_status try_trace(const char *text, wsp_trace **out);
wsp_trace *trace_of(const char *text);
wsp_trace_view view_of(const wsp_trace *trace);

/* Valid until the next call. */
const char *text_of(const wsp_trace *trace);

#endif
