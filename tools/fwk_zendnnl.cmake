# Builds zendnnl as the external project `fwk_zendnnl` of a CMake framework, and gives zendnnl::zendnnl_archive.
# Set any of these, and then include this file:
#
#   ZENDNNL_SOURCE_DIR          the checkout; by default the one that this file is in
#   ZENDNNL_INSTALL_PREFIX      by default zendnnl-install in the current build folder
#   ZENDNNL_BUILD_TYPE          Debug, or by default Release
#   ZENDNNL_<DEP>_INJECT_DIR    the framework's own install folder of AMDBLIS, AOCLDLP, ONEDNN, LIBXSMM or FBGEMM
#   ZENDNNL_DEPENDS_<DEP>       ON compiles the pinned source into the archive, and OFF overrides a folder
#   ZENDNNL_LOCAL_<DEP>         ON compiles dependencies/<dep>, or <DEP>_ROOT_DIR
#   ZENDNNL_FWK_DEPENDS         the framework's targets that fill those folders
#
# What is injected is only compiled against: the framework links it, after the archive. It must link a static
# AOCL-DLP whole. That one has no source here, so without a folder our own kernels stand in its place.

include_guard(GLOBAL)
include(ExternalProject)

function(_zendnnl_add_project)
  if(NOT ZENDNNL_SOURCE_DIR)
    get_filename_component(ZENDNNL_SOURCE_DIR "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
  endif()
  if(NOT ZENDNNL_INSTALL_PREFIX)
    set(ZENDNNL_INSTALL_PREFIX "${CMAKE_CURRENT_BINARY_DIR}/zendnnl-install")
  endif()

  set(flags --zendnnl --framework --install-prefix "${ZENDNNL_INSTALL_PREFIX}")
  string(TOLOWER "${ZENDNNL_BUILD_TYPE}" build_type)
  if(build_type STREQUAL "debug")
    list(APPEND flags --debug)
  endif()
  foreach(name AMDBLIS AOCLDLP ONEDNN LIBXSMM FBGEMM)
    string(TOLOWER ${name} dependency)
    if(DEFINED ZENDNNL_DEPENDS_${name} AND NOT ZENDNNL_DEPENDS_${name})
      continue()
    elseif(ZENDNNL_${name}_INJECT_DIR)
      list(APPEND flags --inject-${dependency} "${ZENDNNL_${name}_INJECT_DIR}")
    elseif(ZENDNNL_LOCAL_${name} AND ${name}_ROOT_DIR)
      list(APPEND flags --local-${dependency}-dir "${${name}_ROOT_DIR}")
    elseif(ZENDNNL_LOCAL_${name})
      list(APPEND flags --local-${dependency})
    elseif(ZENDNNL_DEPENDS_${name})
      list(APPEND flags --enable-${dependency})
    endif()
  endforeach()

  set(tree "${ZENDNNL_INSTALL_PREFIX}/zendnnl")
  # Only Bazel knows what is out of date, so it is always asked.
  ExternalProject_Add(fwk_zendnnl
    SOURCE_DIR "${ZENDNNL_SOURCE_DIR}"
    CONFIGURE_COMMAND ""
    BUILD_COMMAND "${ZENDNNL_SOURCE_DIR}/tools/zendnnl_build.sh" ${flags}
    BUILD_ALWAYS ON
    BUILD_BYPRODUCTS "${tree}/lib/libzendnnl_archive.a"
    INSTALL_COMMAND ""
    USES_TERMINAL_BUILD ON
    DEPENDS ${ZENDNNL_FWK_DEPENDS})

  # CMake wants an imported target's folders to exist before anything is built.
  file(MAKE_DIRECTORY "${tree}/include")
  add_library(zendnnl::zendnnl_archive STATIC IMPORTED GLOBAL)
  add_dependencies(zendnnl::zendnnl_archive fwk_zendnnl)
  set_target_properties(zendnnl::zendnnl_archive PROPERTIES
    IMPORTED_LOCATION "${tree}/lib/libzendnnl_archive.a"
    INTERFACE_INCLUDE_DIRECTORIES "${tree}/include"
    INTERFACE_COMPILE_FEATURES "$<$<BOOL:${CMAKE_CXX_COMPILER_LOADED}>:cxx_std_17>"
    INTERFACE_LINK_LIBRARIES "dl;m;pthread")
endfunction()

_zendnnl_add_project()
