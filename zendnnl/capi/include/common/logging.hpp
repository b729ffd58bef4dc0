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

#define ZENDNNL_LOGGER(name, module, level)                                           \
  namespace zendnnl::error_handling {                                                 \
  inline bool name##_enabled() { return zendnnl_is_logged(module, level); }           \
  template <typename... Parts>                                                        \
  void name(const Parts&... parts) {                                                  \
    if (name##_enabled()) zendnnl_log(module, level, detail::join(parts...).c_str()); \
  }                                                                                   \
  }                                                                                   \
  namespace zendnnl::interface {                                                      \
  using error_handling::name;                                                         \
  }

#define ZENDNNL_LOGGERS(prefix, module)                         \
  ZENDNNL_LOGGER(prefix##_error, module, ZENDNNL_LOG_ERROR)     \
  ZENDNNL_LOGGER(prefix##_warning, module, ZENDNNL_LOG_WARNING) \
  ZENDNNL_LOGGER(prefix##_info, module, ZENDNNL_LOG_INFO)       \
  ZENDNNL_LOGGER(prefix##_verbose, module, ZENDNNL_LOG_VERBOSE)

ZENDNNL_LOGGERS(log, ZENDNNL_LOG_COMMON)
ZENDNNL_LOGGERS(commonlog, ZENDNNL_LOG_COMMON)
ZENDNNL_LOGGERS(apilog, ZENDNNL_LOG_API)
ZENDNNL_LOGGERS(testlog, ZENDNNL_LOG_TEST)
ZENDNNL_LOGGERS(profilelog, ZENDNNL_LOG_PROFILE)
ZENDNNL_LOGGERS(debuglog, ZENDNNL_LOG_DEBUG)

#undef ZENDNNL_LOGGERS
#undef ZENDNNL_LOGGER
