wspool_test(workspace test_workspace.c LABELS core threads)
