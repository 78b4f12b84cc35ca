/* A stack over memory that the program already has, and what was on it at the high mark. */
#include <stdio.h>
#include <wspool/stack.h>

static int fail(void) {
    fprintf(stderr, "%s\n", wsp_last_error());
    return 1;
}

static void print_buffer(void *user, const wsp_buffer_info *buffer) {
    fprintf(user, "%-8s %zu bytes\n", buffer->name, buffer->bytes);
}

int main(void) {
    static char memory[1 << 20];
    wsp_stack *stack;
    if (wsp_stack_create_over(memory, sizeof memory, NULL, &stack))
        return fail();

    float *hidden = wsp_stack_alloc_typed(stack, WSP_FLOAT32, 2, (int64_t[]){32, 768}, "hidden");
    if (!hidden)
        return fail();
    for (int layer = 0; layer < 12; layer++) {
        uint64_t mark = wsp_stack_mark(stack);
        if (!wsp_stack_alloc_typed(stack, WSP_FLOAT32, 3, (int64_t[]){12, 32, 32}, "scores") ||
            !wsp_stack_alloc_with(stack, 10000, 0, "softmax"))
            return fail();
        wsp_stack_rewind(stack, mark);
    }
    wsp_stack_free(stack, hidden);

    wsp_stack_list_peak(stack, print_buffer, stdout);
    return wsp_stack_destroy(stack) ? fail() : 0;
}
