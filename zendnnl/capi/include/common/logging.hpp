/// @file
/// ZenDNN's functions that write their arguments as a line of the log.

#pragma once

#include <sstream>
#include <string>

#include "../zendnnl.h"
#include "namespaces.hpp"

namespace zendnnl::detail {

template <typename... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace zendnnl::detail

#define ZENDNNL_LOGGER(name, module, level)                                                           \
  template <typename... Parts>                                                                        \
  void name(const Parts&... parts) {                                                                  \
    if (zendnnl_is_logged(module, level)) zendnnl_log(module, level, detail::join(parts...).c_str()); \
  }

#define ZENDNNL_LOGGERS(prefix, module)                         \
  ZENDNNL_LOGGER(prefix##_error, module, ZENDNNL_LOG_ERROR)     \
  ZENDNNL_LOGGER(prefix##_warning, module, ZENDNNL_LOG_WARNING) \
  ZENDNNL_LOGGER(prefix##_info, module, ZENDNNL_LOG_INFO)       \
  ZENDNNL_LOGGER(prefix##_verbose, module, ZENDNNL_LOG_VERBOSE)

namespace zendnnl::error_handling {

ZENDNNL_LOGGERS(log, ZENDNNL_LOG_COMMON)
ZENDNNL_LOGGERS(commonlog, ZENDNNL_LOG_COMMON)
ZENDNNL_LOGGERS(apilog, ZENDNNL_LOG_API)
ZENDNNL_LOGGERS(testlog, ZENDNNL_LOG_TEST)
ZENDNNL_LOGGERS(profilelog, ZENDNNL_LOG_PROFILE)
ZENDNNL_LOGGERS(debuglog, ZENDNNL_LOG_DEBUG)

}  // namespace zendnnl::error_handling

#undef ZENDNNL_LOGGERS
#undef ZENDNNL_LOGGER
