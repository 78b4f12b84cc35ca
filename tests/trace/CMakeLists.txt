wspool_test(trace_table test_table.c text.c LABELS core)
wspool_test(trace_format test_format.c text.c INTERNAL LABELS core)
wspool_test(trace_replay test_replay.c text.c INTERNAL LABELS core)
wspool_test(trace_record test_record.c text.c INTERNAL LABELS threads)
