#include <cstdio>

[[maybe_unused]] static const int written = std::puts("greetings from a further module");
