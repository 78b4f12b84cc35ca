/* The clock, the environment and the dynamic loader. */
#include "platform/platform.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

double wspi_clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

unsigned long wspi_process_id(void) {
    return (unsigned long)getpid();
}

bool wspi_env_flag(const char *name, bool otherwise) {
    static const char *const words[] = {"0", "1", "off", "on", "no", "yes", "false", "true"};
    const char *value = getenv(name);
    for (size_t i = 0; value && i < WSPI_COUNT(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return i % 2;
    return otherwise;
}

void *wspi_library_open(const char *name) {
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        wsp_set_error(WSP_E_DEVICE, "%s", dlerror());
    return library;
}

void *wspi_library_loaded(const char *name) {
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
}

void *wspi_library_symbol(void *library, const char *name) {
    return dlsym(library, name);
}
