/* The CSV reader and the trace format: what is read is sound, and reads back once written. */
#include "support.h"

#include <stdio.h>

static wsp_status write_to_stream(void *stream, const void *data, size_t bytes) {
    REQUIRE(fwrite(data, 1, bytes, stream) == bytes);
    return WSP_OK;
}

static char *write_text(const wsp_trace *trace, size_t *bytes) {
    char *text = NULL;
    FILE *stream = open_memstream(&text, bytes);
    REQUIRE(stream && wsp_trace_write_to(trace, write_to_stream, stream) == WSP_OK);
    fclose(stream);
    return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    wsp_trace *trace, *copy;
    if (wsp_trace_read(fuzz_file(data, size), &trace))
        return 0;
    fuzz_check_trace(trace);
    size_t bytes, bytes_again;
    char *text = write_text(trace, &bytes);
    REQUIRE(wsp_trace_read(fuzz_file((const uint8_t *)text, bytes), &copy) == WSP_OK);
    free(write_text(copy, &bytes_again));
    REQUIRE(bytes == bytes_again);
    free(text);
    wsp_trace_destroy(trace);
    wsp_trace_destroy(copy);
    return 0;
}
