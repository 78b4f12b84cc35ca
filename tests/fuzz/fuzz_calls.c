/* Sequences of pool calls against the shadow model and the pool's own checker. */
#include "shadow.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2 || size > 1024)
        return 0;
    counting_device counter = {
        .page_bytes = data[0] & 1 ? 256 * KIB : 0,
        .granule_bytes = data[0] & 2 ? 256 : 0,
        .padding_bytes = data[0] & 4 ? 32 : 0,
        .misalign_bytes = data[0] & 8 ? 16 : 0,
        .capacity_bytes = data[0] & 16 ? 4 * MIB : 0,
        .fail_call = data[1],
    };
    shadow model = {counting_pool(&counter, data[0] >= 224 ? WSP_POOL_TRACK : 0), &counter,
                    .may_fail = true};
    shadow_run(&model, data + 2, size - 2);
    shadow_finish(&model);
    return 0;
}
