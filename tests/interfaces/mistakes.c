/* Makes one mistake, in the interface that $INTERFACE names, for a sanitizer to report. */
#include "interfaces.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void make_mistake(const interface *api, const char *mistake) {
    wsp_device *host = NULL;
    CHECK_OK(wsp_device_open("host", &host));
    CHECK_OK(api->open(host));
    /* The larger size first, so that the mistake lands in memory that has been valid. */
    volatile char *buffer = NULL;
    for (int step = 0; step < 40; step++) {
        size_t bytes = step % 2 ? 1001 : 3000;
        buffer = api->alloc(bytes);
        CHECK(buffer);
        memset((char *)buffer, step, bytes);
        if (step == 39 && !strcmp(mistake, "overrun")) {
            fputs("the mistake is next\n", stderr);
            buffer[bytes] = 1;
        }
        CHECK_OK(api->free((char *)buffer));
    }
    if (!strcmp(mistake, "use_after_free")) {
        /* A scratch frees a buffer only once it is outgrown. */
        if (api->most_live == 1)
            CHECK_OK(api->free(api->alloc(MIB)));
        fputs("the mistake is next\n", stderr);
        buffer[0] = 1;
    }
    CHECK_OK(api->close());
}

static void in_chosen_interfaces(const char *mistake) {
    const char *chosen = getenv("INTERFACE");
    for (const interface *api = interfaces; api < interfaces + INTERFACE_COUNT; api++)
        if (!chosen || !strcmp(chosen, api->name))
            make_mistake(api, mistake);
}

TEST(correct_use) {
    in_chosen_interfaces("none");
}

TEST(overrun) {
    in_chosen_interfaces("overrun");
}

TEST(use_after_free) {
    in_chosen_interfaces("use_after_free");
}
