/* Inputs at the edge of what the search and the verifier take. */
#include "problems.h"

TEST(the_verifier_refuses_lifetimes_and_sizes_that_cannot_be) {
    wspi_plan_item empty = {.size = 1, .lower = 3, .upper = 3};
    wspi_plan_item early = {.size = 1, .lower = -1, .upper = 3};
    wspi_plan_item huge = {.size = UINT64_MAX, .upper = 3};
    CHECK_FAILS(wspi_plan_verify(&empty, 1, 0), WSP_E_INVALID, "is empty");
    CHECK_FAILS(wspi_plan_verify(&early, 1, 10), WSP_E_INVALID, "within the period");
    CHECK_FAILS(wspi_plan_verify(&huge, 1, 0), WSP_E_INVALID, "buffer 0");
}

TEST(a_buffer_of_no_size_adds_nothing_to_a_verified_height) {
    wsp_plan_buffer buffers[] = {{.upper = 2, .size = 8}, {.upper = 2, .offset = 1000}};
    wsp_plan_result result = {.struct_size = sizeof result};
    CHECK_OK(wsp_plan_verify(buffers, 2, &result));
    CHECK_EQ(result.height_bytes, 8);
}

TEST(alignments_with_no_common_multiple_in_64_bits_are_kept) {
    static const uint64_t primes[] = {1000003, 1000033, 1000037, 1000039, 1000081};
    wsp_plan_buffer buffers[5];
    for (size_t i = 0; i < 5; i++)
        buffers[i] = (wsp_plan_buffer){.upper = 1, .size = 10 + i, .alignment = primes[i]};
    wsp_plan_options options = {
        .struct_size = sizeof options, .work_limit = 100000, .time_limit_seconds = 1000};
    CHECK_OK(wsp_plan(buffers, 5, &options, NULL));
    CHECK(buffers_are_valid(buffers, 5));
}

TEST(an_alignment_too_large_to_search_is_kept) {
    uint64_t alignment = (uint64_t)1 << 61;
    wsp_plan_buffer buffers[] = {{.upper = 1, .size = 3, .alignment = alignment},
                                 {.upper = 1, .size = 5, .alignment = 16}};
    wsp_plan_options options = {.struct_size = sizeof options, .work_limit = 100000};
    CHECK_OK(wsp_plan(buffers, 2, &options, NULL));
    CHECK_EQ(buffers[0].offset, 0);
    CHECK_EQ(buffers[1].offset, 16);
}
