#include "tests/gtest/fixture.h"

#include <numeric>

namespace zendnnl::test {

Array::Array(Type type, const Shape& shape)
    : Numbers(type, std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies())),
      type_name_(common::dtype_info(type)),
      shape_(shape) {}

Array::Array(Type type, const Shape& shape, const Doubles& values) : Array(type, shape) {
  for (size_t i = 0; i < size(); ++i) Set(i, values[i % values.size()]);
}

Array Array::Random(unsigned seed, Type type, const Shape& shape) {
  Array array(type, shape);
  array.Numbers::operator=(Numbers::Random(seed, type, array.size()));
  return array;
}

Array::operator bridge::Operand() const { return {type_name_, SliceOf(shape_), {data(), bytes()}}; }
Array::operator bridge::Output() { return {type_name_, SliceOf(std::as_const(shape_)), {data(), bytes()}}; }

std::ostream& operator<<(std::ostream& stream, const Array& array) {
  return stream << array.type_name_ << " " << testing::PrintToString(array.shape_);
}

Doubles Spread(const Doubles& values, size_t times) {
  return Tabulate(values.size(), times, [&](int i, int) { return values[i]; });
}

testing::AssertionResult Matches(const Array& actual, const Estimates& expected) {
  if (expected.empty() || actual.size() == 0 || actual.size() % expected.size() != 0)
    return testing::AssertionFailure() << actual << " cannot repeat " << expected.size() << " values";
  for (size_t i = 0; i < actual.size(); ++i) {
    const auto [value, error] = expected[i % expected.size()];
    const double reach = std::abs(value) + error;
    const double rounding = actual.type() == Type::bf16  ? 0x1p-8 * reach
                            : actual.type() == Type::f16 ? std::max(0x1p-11 * reach, 0x1p-25)
                                                         : 0;
    if (!(std::abs(actual[i] - value) <= error + rounding)) {
      return testing::AssertionFailure() << "element " << i << " of " << actual << " is " << actual[i]
                                         << ", not " << value << " +- " << error + rounding;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Refuses(const std::string& cause, const Array& output,
                                 const std::function<void()>& call) {
  try {
    call();
  } catch (const rust::Error& error) {
    const std::string message = error.what();
    if (message.rfind(cause, 0) != 0) return testing::AssertionFailure() << "the message is: " << message;
    const auto is_blank = [](uint8_t byte) { return byte == 0xff; };
    if (std::all_of(output.data(), output.data() + output.bytes(), is_blank))
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the output was written";
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

std::vector<Setup> Setups() {
  std::vector<Setup> setups;
  for (const rust::String& isa : bridge::isa_names()) {
    for (const size_t threads : {1, 2}) setups.emplace_back(std::string(isa), threads);
  }
  return setups;
}

std::string SetupName(const testing::TestParamInfo<Setup>& info) {
  return info.param.first + "_threads_" + std::to_string(info.param.second);
}

void OnEveryIsa::SetUp() {
  const auto& [isa, threads] = GetParam();
  context_ = bridge::new_context(isa, threads);
  if (std::string(context().isa()) != isa) GTEST_SKIP() << "this CPU lacks " << isa;
}

}  // namespace zendnnl::test
