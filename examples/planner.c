/* Lays out the tensors of a residual block in one region. */
#include <wspool/planner.h>

#include <inttypes.h>
#include <stdio.h>

int main(void) {
    /* Time counts operators. A tensor lives from its writer until after its last reader. */
    wsp_plan_buffer tensors[] = {
        {.lower = 0, .upper = 4, .size = 4096, .alignment = 64}, /* input, kept for the sum */
        {.lower = 1, .upper = 3, .size = 8192, .alignment = 64}, /* first layer */
        {.lower = 2, .upper = 4, .size = 4096, .alignment = 64}, /* second layer */
        {.lower = 3, .upper = 5, .size = 4096, .alignment = 64}, /* sum */
    };
    wsp_plan_options options = {.struct_size = sizeof options, .time_limit_seconds = 1};
    wsp_plan_result result = {.struct_size = sizeof result};
    if (wsp_plan(tensors, 4, &options, &result) != WSP_OK) {
        fprintf(stderr, "%s\n", wsp_last_error());
        return 1;
    }
    for (int i = 0; i < 4; i++)
        printf("tensor %d at offset %" PRIu64 "\n", i, tensors[i].offset);
    printf("height %" PRIu64 ", lower bound %" PRIu64 "\n", result.height_bytes,
           result.lower_bound_bytes);
    return result.optimal ? 0 : 1;
}
