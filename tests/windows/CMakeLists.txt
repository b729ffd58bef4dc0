# The C and C++ tests, against the package for Windows.
cmake_minimum_required(VERSION 3.24)
project(windows_tests LANGUAGES C CXX)
find_package(zendnnl REQUIRED)
get_filename_component(root "${CMAKE_CURRENT_SOURCE_DIR}/../.." ABSOLUTE)
add_link_options(-static)

add_library(gtest STATIC "${GOOGLETEST}/src/gtest-all.cc" "${GOOGLETEST}/src/gtest_main.cc")
target_include_directories(gtest SYSTEM PUBLIC "${GOOGLETEST}/include" PRIVATE "${GOOGLETEST}")
target_compile_features(gtest PUBLIC cxx_std_17)

# GoogleTest has no regular expressions for the logs on Windows, so `run` tests the settings instead.
file(GLOB suites "${root}/tests/gtest/api/*_test.cc")
list(FILTER suites EXCLUDE REGEX "settings_test")
add_library(suites OBJECT ${suites})
target_include_directories(suites PRIVATE "${root}" "$<TARGET_PROPERTY:zendnnl::zendnnl,INTERFACE_INCLUDE_DIRECTORIES>")
target_compile_options(suites PRIVATE -Wall -Wextra -Werror -Wa,-mbig-obj)
target_link_libraries(suites PUBLIC gtest)

foreach(library zendnnl zendnnl_archive)
  add_executable(suites_${library})
  target_link_libraries(suites_${library} PRIVATE suites zendnnl::${library})
  foreach(source tests/install/probe.c tests/unwinding.c examples/packed_layer.c examples/micro_kernel.c)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name}_${library} "${root}/${source}")
    target_link_libraries(${name}_${library} PRIVATE zendnnl::${library})
  endforeach()
endforeach()

# The import library that is meant for Microsoft's linker.
add_executable(probe_lib "${root}/tests/install/probe.c")
target_include_directories(probe_lib PRIVATE "${zendnnl_DIR}/../../../include")
target_link_libraries(probe_lib PRIVATE "${zendnnl_DIR}/../../zendnnl.lib")

add_executable(unloading unloading.c)
target_include_directories(unloading PRIVATE "${zendnnl_DIR}/../../../include")

add_executable(direct_api "${root}/examples/direct_api.cc")
target_link_libraries(direct_api PRIVATE zendnnl::zendnnl)
