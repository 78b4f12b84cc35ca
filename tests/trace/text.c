#include "text.h"

#include <string.h>

wsp_status text_read(void *cursor, void *buffer, size_t capacity, size_t *count) {
    const char **text = cursor;
    *count = strnlen(*text, capacity < 7 ? capacity : 7);
    memcpy(buffer, *text, *count);
    *text += *count;
    return WSP_OK;
}

wsp_status try_trace(const char *text, wsp_trace **out) {
    return wsp_trace_read_from(text_read, &text, "test", out);
}

wsp_trace *trace_of(const char *text) {
    wsp_trace *trace = NULL;
    CHECK_OK(try_trace(text, &trace));
    return trace;
}

wsp_trace_view view_of(const wsp_trace *trace) {
    wsp_trace_view view = {.struct_size = sizeof view};
    CHECK_OK(wsp_trace_get_view(trace, &view));
    return view;
}

static char written[1 << 20];

static wsp_status append(void *user, const void *data, size_t bytes) {
    size_t *used = user;
    CHECK(*used + bytes < sizeof written);
    memcpy(written + *used, data, bytes);
    *used += bytes;
    return WSP_OK;
}

const char *text_of(const wsp_trace *trace) {
    size_t used = 0;
    CHECK_OK(wsp_trace_write_to(trace, append, &used));
    written[used] = '\0';
    return written;
}
