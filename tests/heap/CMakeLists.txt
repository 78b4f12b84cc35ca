wspool_test(heap heap.c INTERNAL LABELS core)
