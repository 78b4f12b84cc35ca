/* The reader of lifetimes, and the planner on whatever it accepts. */
#include "support.h"

#include "lifetimes.h"

static void plan_and_check(cli_lifetimes *list) {
    wsp_plan_options options = {.struct_size = sizeof options, .work_limit = 100000};
    wsp_plan_result result = {.struct_size = sizeof result};
    wsp_plan_result checked = result;
    if (wsp_plan(list->buffers, list->count, &options, &result)) {
        /* Only the input can be at fault: a plan that failed its own check blames no buffer. */
        REQUIRE(result.bad_buffer < list->count);
        REQUIRE(cli_lifetimes_explain(list, &result) == WSP_E_FORMAT);
        return;
    }
    REQUIRE(result.lower_bound_bytes <= result.height_bytes);
    REQUIRE(!wsp_plan_verify(list->buffers, list->count, &checked));
    REQUIRE(checked.height_bytes == result.height_bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    cli_input *input;
    if (cli_input_open(fuzz_file(data, size), &input))
        return 0;
    cli_format format;
    if (!cli_input_format(input, &format) && format == CLI_FORMAT_MINIMALLOC) {
        cli_lifetimes list;
        if (!cli_lifetimes_read(input, NULL, false, &list))
            plan_and_check(&list);
        cli_lifetimes_destroy(&list);
    }
    cli_input_close(input);
    return 0;
}
