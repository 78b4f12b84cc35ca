include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
else()
  message(STATUS "wspool: no C++ compiler, so the C++ tests and examples are off")
endif()

file(GLOB support_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC tests/support include)
target_compile_definitions(test_support PUBLIC SHARED_DATA="${WSPOOL_SHARED_DATA}"
                                               SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# wspool_test(NAME SOURCES... [INTERNAL] [LIBRARIES ...] [LABELS ...] [ENVIRONMENT ...])
# INTERNAL links the static library, for a test that includes headers under src/.
# Labels: "core" tests also run cross-compiled, and "threads" tests under ThreadSanitizer.
function(wspool_test name)
  cmake_parse_arguments(arg "INTERNAL" "" "LIBRARIES;LABELS;ENVIRONMENT" ${ARGN})
  add_executable(test_${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(test_${name} PRIVATE test_support ${arg_LIBRARIES} Threads::Threads m
                        $<IF:$<BOOL:${arg_INTERNAL}>,wspool_internal,wspool>)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 LABELS "${arg_LABELS}"
                                          ENVIRONMENT "${arg_ENVIRONMENT}")
  foreach(label ${arg_LABELS})
    if(NOT TARGET ${label}_tests)
      add_custom_target(${label}_tests)
    endif()
    add_dependencies(${label}_tests test_${name})
  endforeach()
endfunction()
