wspool_test(policy policy.c ${PROJECT_SOURCE_DIR}/cli/policy/policy.c)
target_include_directories(test_policy PRIVATE ${PROJECT_SOURCE_DIR}/cli/policy)
