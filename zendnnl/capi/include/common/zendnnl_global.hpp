/// @file
/// What every one of ZenDNN's headers brings with it: types, statuses, logs and the timer.

#pragma once

// ZenDNN's headers include these, and programs rely on that.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <unordered_map>
#include <vector>

#include "c_api.hpp"
#include "profiler.hpp"
#include "zendnnl_exceptions.hpp"

namespace zendnnl::common {

/// No call is needed: the library reads its settings when it is first used.
inline void zendnnl_init() {}

/// Whether calls are timed for the log.
inline bool is_profile_enabled() { return profilelog_info_enabled(); }

}  // namespace zendnnl::common
