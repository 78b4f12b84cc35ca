wspool_test(stack test_stack.c LABELS core)
