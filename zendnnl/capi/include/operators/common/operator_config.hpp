/// @file
/// What the operators' configurations share.

#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <string>

#include "../../common/zendnnl_global.hpp"

namespace zendnnl::detail {

/// The member of an enum that counts from -1, by its name in any case. With no such name, that after the
/// last.
template <typename Enum, size_t count>
Enum member_named(std::string name, const char* const (&names)[count]) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return static_cast<Enum>(std::find(names, names + count, name) - names - 1);
}

}  // namespace zendnnl::detail
