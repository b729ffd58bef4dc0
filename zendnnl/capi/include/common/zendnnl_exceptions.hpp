/// @file
/// The exception for misuse of an object.

#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

#include "namespaces.hpp"

namespace zendnnl::error_handling {

/// Thrown where misuse of an object leaves no status to return.
class exception_t : public std::exception {
 public:
  explicit exception_t(std::string message = "unknown exception") : message_(std::move(message)) {}
  exception_t(const char* file, int line, const std::string& message)
      : message_(std::string(file) + ':' + std::to_string(line) + ": " + message) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

}  // namespace zendnnl::error_handling

namespace zendnnl::interface {
using error_handling::exception_t;
}  // namespace zendnnl::interface

#define EXCEPTION(message) throw ::zendnnl::error_handling::exception_t(message)
#define EXCEPTION_WITH_LOC(message) throw ::zendnnl::error_handling::exception_t(__FILE__, __LINE__, message)
