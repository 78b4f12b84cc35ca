# Only a header: it is compiled against the user's own release of the framework.
install(DIRECTORY include/wspool DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
