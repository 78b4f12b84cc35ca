/* Any file as a step plan: it is refused, or it is harmless to a program that follows. */
#include "shadow.h"
#include "support.h"

#include <stdio.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char text[4096 + 32];
    if (size > 4096)
        return 0;
    /* The right checksum is added, or no changed plan would get as far as being used. */
    memcpy(text, data, size);
    text[size] = 0;
    uint64_t hash = 0;
    char *body = strchr(text, ' ');
    for (char *at = body; at && (at = strpbrk(at, "0123456789"));)
        hash = (hash * 31 + strtoull(at, &at, 10) % 4294967291u) % 4294967291u;
    size += (size_t)snprintf(text + size, 32, "end %llu\n", (unsigned long long)hash);

    counting_device counter = {.capacity_bytes = 64 * MIB};
    shadow model = {counting_pool(&counter, 0), &counter, .may_fail = true};
    wsp_status status = wsp_load_plan(model.pool, fuzz_file((const uint8_t *)text, size));
    REQUIRE(!status || status == WSP_E_FORMAT || status == WSP_E_UNSUPPORTED);
    shadow_alloc(&model, 0, 24, 0);
    shadow_run(&model, data, size > 200 ? 150 : 0);
    shadow_finish(&model);
    return 0;
}
