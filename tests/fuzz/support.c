#include "support.h"

#include "cli.h"

#include <sys/mman.h>
#include <unistd.h>

/* In place of main.c's: a target calls the code that it tests directly. */
void cli_register(const cli_command *command) {
    (void)command;
}

const char *fuzz_file(const uint8_t *data, size_t size) {
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) {
        descriptor = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    REQUIRE(ftruncate(descriptor, 0) == 0 && pwrite(descriptor, data, size, 0) == (ssize_t)size);
    return path;
}

void fuzz_check_trace(const wsp_trace *trace) {
    wsp_trace_view view = {.struct_size = sizeof view};
    REQUIRE(wsp_trace_get_view(trace, &view) == WSP_OK);
    bool *freed = calloc(view.buffer_count + 1, sizeof *freed);
    REQUIRE(freed);
    uint64_t live_bytes = 0, peak_bytes = 0;
    size_t allocated = 0;
    for (size_t i = 0; i < view.event_count; i++) {
        uint32_t index = view.events[i].buffer;
        if (view.events[i].kind == WSP_EVENT_ALLOC) {
            REQUIRE(index == allocated++ && view.buffers[index].name < view.name_count &&
                    view.buffers[index].stream < view.stream_count);
            live_bytes += view.buffers[index].bytes;
        } else if (view.events[i].kind == WSP_EVENT_FREE) {
            REQUIRE(index < allocated && !freed[index]);
            freed[index] = true;
            live_bytes -= view.buffers[index].bytes;
        }
        peak_bytes = live_bytes > peak_bytes ? live_bytes : peak_bytes;
    }
    REQUIRE(allocated == view.buffer_count && peak_bytes == view.peak_live_bytes);
    free(freed);
}
