// The C API's plans.

#include <array>

#include "tests/gtest/api/support.h"

namespace zendnnl::test {
namespace {

using Pair = std::array<float, 2>;

zendnnl_argument Memory(const Pair& pair) { return {pair.data(), sizeof pair, nullptr, nullptr}; }

// y = relu(x w + x), with the last step in place.
class CPlan : public testing::Test {
 protected:
  void SetUp() override {
    const float values[] = {1, 2, 3, -4};
    const zendnnl_tensor b = zendnnl_matrix(values, ZENDNNL_F32, 2, 2);
    ASSERT_EQ(zendnnl_weights_create(nullptr, &b, nullptr, &weights), ZENDNNL_OK);
    ASSERT_EQ(zendnnl_recorder_create(nullptr, &recorder), ZENDNNL_OK);
    call.size = sizeof call, call.context = zendnnl_recorder_context(recorder);

    zendnnl_matmul_desc product = {};
    product.size = sizeof product, product.a = Row(x), product.packed_b = weights, product.c = Row(hidden);
    ASSERT_EQ(zendnnl_matmul(&call, &product), ZENDNNL_OK);
    zendnnl_elementwise_desc function = {};
    function.size = sizeof function, function.algorithm = ZENDNNL_BINARY_ADD;
    function.x = Row(hidden), function.y = Row(x), function.output = Row(y);
    ASSERT_EQ(zendnnl_elementwise(&call, &function), ZENDNNL_OK);
    function.algorithm = ZENDNNL_ELTWISE_RELU, function.x = Row(y), function.y = {};
    ASSERT_EQ(zendnnl_elementwise(&call, &function), ZENDNNL_OK);
    inputs[1].weights = weights;
  }

  void TearDown() override { zendnnl_plan_destroy(plan), zendnnl_weights_destroy(weights); }

  static zendnnl_tensor Row(const Pair& pair) { return zendnnl_matrix(pair.data(), ZENDNNL_F32, 1, 2); }

  Pair x = {1, 1}, hidden = {}, y = {};
  zendnnl_argument inputs[2] = {Memory(x), {}}, output = Memory(y), buffer = Memory(hidden);
  zendnnl_plan_desc desc = {sizeof desc, inputs, 2, &output, 1, &buffer, 1};
  zendnnl_call call = {};
  zendnnl_weights* weights = nullptr;
  zendnnl_recorder* recorder = nullptr;
  zendnnl_plan* plan = nullptr;
};

TEST_F(CPlan, ComputesAsItRecordsAndThenRunsOnOtherMemory) {
  EXPECT_EQ(y, (Pair{5, 0}));
  ASSERT_EQ(zendnnl_recorder_finish(recorder, &desc, &plan), ZENDNNL_OK) << zendnnl_last_error();
  EXPECT_EQ(zendnnl_plan_buffer_bytes(plan), 64u);

  Pair other = {2, -1}, result = {};
  inputs[0] = Memory(other), output = Memory(result);
  ASSERT_EQ(zendnnl_plan_run(nullptr, plan, &desc), ZENDNNL_OK) << zendnnl_last_error();
  EXPECT_EQ(result, (Pair{1, 7}));
  EXPECT_EQ(hidden, (Pair{4, -2}));
}

TEST_F(CPlan, RefusesArgumentsThatOverlapOrAreMissing) {
  ASSERT_EQ(zendnnl_recorder_finish(recorder, &desc, &plan), ZENDNNL_OK);
  const std::pair<zendnnl_argument, std::string> cases[] = {{Memory(x), "an overlap with input 0"},
                                                            {{nullptr, 8, nullptr, nullptr}, "NULL"},
                                                            {inputs[1], "a handle"}};
  for (const auto& [argument, cause] : cases) {
    output = argument;
    EXPECT_EQ(zendnnl_plan_run(nullptr, plan, &desc), ZENDNNL_INVALID);
    EXPECT_NE(std::string(zendnnl_last_error()).find(cause), std::string::npos) << zendnnl_last_error();
  }
  EXPECT_EQ(x, (Pair{1, 1}));
  EXPECT_EQ(zendnnl_plan_run(nullptr, nullptr, &desc), ZENDNNL_INVALID);
}

TEST_F(CPlan, RefusesWhatItCannotHold) {
  zendnnl_compare_desc compare = {};
  compare.size = sizeof compare, compare.expected = compare.actual = Row(x);
  zendnnl_comparison comparison;
  EXPECT_EQ(zendnnl_compare(&call, &compare, &comparison), ZENDNNL_UNSUPPORTED);

  const float values[] = {1, 2, 3, 4};
  zendnnl_post_op softmax = {};
  softmax.algorithm = ZENDNNL_SOFTMAX_OF_ROWS;
  zendnnl_matmul_desc product = {};
  product.size = sizeof product, product.a = Row(x), product.c = Row(y);
  product.b = zendnnl_matrix(values, ZENDNNL_F32, 2, 2), product.post_ops = &softmax,
  product.post_op_count = 1;
  EXPECT_EQ(zendnnl_matmul(&call, &product), ZENDNNL_UNSUPPORTED);
  product.post_op_count = 0, product.b_storage = ZENDNNL_STORAGE_PREPACKED;
  EXPECT_EQ(zendnnl_matmul(&call, &product), ZENDNNL_UNSUPPORTED);
  EXPECT_EQ(y, (Pair{5, 0}));

  desc.buffer_count = 0;
  EXPECT_EQ(zendnnl_recorder_finish(recorder, &desc, &plan), ZENDNNL_INVALID);
  EXPECT_EQ(plan, nullptr);
}

TEST_F(CPlan, ARecordingCanBeAbandoned) {
  EXPECT_EQ(zendnnl_recorder_finish(recorder, nullptr, nullptr), ZENDNNL_OK);
}

}  // namespace
}  // namespace zendnnl::test
