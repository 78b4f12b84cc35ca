/* Each thread's last failure, and the text that goes into it. */
#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local struct {
    wsp_status status;
    unsigned count;
    char text[512];
} last_error;

#define TEXT_OF(x) #x
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

const char *wsp_version(void) {
    return VERSION_TEXT(WSP_VERSION_MAJOR, WSP_VERSION_MINOR, WSP_VERSION_PATCH);
}

const char *wsp_last_error(void) {
    return last_error.text;
}
wsp_status wsp_last_status(void) {
    return last_error.status;
}
unsigned wspi_error_count(void) {
    return last_error.count;
}

wsp_status wsp_set_error(wsp_status status, const char *format, ...) {
    /* Formatted aside, because an argument may be the previous message. */
    char text[sizeof last_error.text] = "";
    va_list arguments;
    va_start(arguments, format);
    if (format)
        vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error.text, text, sizeof text);
    last_error.status = status;
    last_error.count++;
    return status;
}

wspi_text wspi_size_text(uint64_t bytes) {
    wspi_text out;
    if (bytes < 1024) {
        snprintf(out.text, sizeof out.text, "%u B", (unsigned)bytes);
        return out;
    }
    /* In integers, so that the locale cannot change the decimal point. */
    unsigned unit = wspi_log2(bytes) / 10;
    uint64_t tenths = ((bytes >> (10 * unit - 10)) * 10 + 512) >> 10;
    snprintf(out.text, sizeof out.text, "%u.%u %ciB", (unsigned)(tenths / 10),
             (unsigned)(tenths % 10), "KMGTPE"[unit - 1]);
    return out;
}
