# For builds that set zendnnl_DIR to this folder, as with ZenDNN.
include("${CMAKE_CURRENT_LIST_DIR}/zendnnl/zendnnl-config.cmake")
