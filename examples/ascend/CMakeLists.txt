# Built and run against the fake driver, which tests/device defines on these platforms.
if(CMAKE_SIZEOF_VOID_P EQUAL 8 AND NOT CMAKE_CROSSCOMPILING)
  wspool_example(two_phase two_phase.c)
  target_link_libraries(two_phase PRIVATE fake_ascend)
endif()
