# A project of someone else's, which builds the examples against both installed libraries.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES ${LANGUAGES})
find_package(zendnnl ${WANTED_VERSION} REQUIRED)

file(GLOB sources ${SOURCES})
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  foreach(library zendnnl zendnnl_archive)
    add_executable(${name}_${library} ${source})
    target_link_libraries(${name}_${library} PRIVATE zendnnl::${library})
  endforeach()
endforeach()
