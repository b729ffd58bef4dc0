// The interface of every contender that is not written in Python. peers/native.py is its other side.

#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

struct Buffer {
  void* data;
  size_t bytes;
};

// peers/work.py says what the sizes and the operands of each kind are.
struct Problem {
  const char* kind;
  // Which variant the contender is to run, if it has several.
  const char* variant;
  size_t sizes[7];
  Buffer operands[4];
  Buffer output;

  bool Is(std::string_view name) const { return kind == name; }
};

using Call = std::function<void()>;

// Does all that can be done beforehand. The call is empty if the contender has none for this problem.
Call Prepare(const Problem& problem);

#pragma GCC visibility push(default)
extern "C" {

Call* prepare(const Problem* problem) {
  Call call = Prepare(*problem);
  return call ? new Call(std::move(call)) : nullptr;
}

void repeat(Call* call, size_t times) {
  while (times--) (*call)();
}

void release(Call* call) { delete call; }
}
#pragma GCC visibility pop
