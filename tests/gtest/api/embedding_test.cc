// Embedding and embedding bag, in both APIs.

#include "tests/gtest/api/support.h"
#include "tests/gtest/oracles.h"

namespace zendnnl::test {
namespace {

using namespace lowoha::embag;

constexpr int kRows = 9, kWidth = 21;
const Doubles kIndices = {4, 2, 8, 0, 2, 7, 1};
// The second bag is empty, and the last offset leaves out the last index.
const Doubles kOffsets = {0, 3, 3, 6};
const std::vector<float> kWeights = {1, 0.5, 2, 0.25, 1, 4, 1};

struct Table : EmbeddingTable {
  explicit Table(Type type, Type scale_type = Type::f16) : EmbeddingTable(type, scale_type, kRows, kWidth) {
    params.dtypes.table = type, params.dtypes.output = Type::f32;
    params.num_embeddings = kRows, params.embedding_dim = kWidth, params.num_indices = kIndices.size(),
    params.num_bags = 3;
    params.fp16_scale_bias = scale_type == Type::f16;
  }

  Doubles Bags() const {
    return Tabulate(3, params.dst_stride ? params.dst_stride : kWidth, [&](int bag, int col) -> double {
      if (col >= kWidth) return NAN;
      std::vector<std::pair<double, double>> entries;
      for (int i = kOffsets[bag]; i < (bag < 2 || params.include_last_offset ? kOffsets[bag + 1] : 7); ++i) {
        if (kIndices[i] != params.padding_idx)
          entries.emplace_back(values[kIndices[i] * kWidth + col], params.is_weights ? kWeights[i] : 1);
      }
      return Reduce(params.algo == embag_algo_t::sum    ? "sum"
                    : params.algo == embag_algo_t::mean ? "mean"
                                                        : "max",
                    entries)
          .value;
    });
  }

  Doubles Rows() const {
    return Tabulate(7, kWidth, [&](int i, int col) {
      return kIndices[i] == params.padding_idx ? 0 : values[kIndices[i] * kWidth + col];
    });
  }

  embag_params_t params;
};

TEST(EmbeddingBag, TakesEveryTableAndSettingThroughBothApis) {
  int calls = 0;
  for (const Type type : {Type::f32, Type::bf16, Type::f16, Type::s8, Type::s4, Type::u4}) {
    for (int choice = 0; choice < 8; ++choice) {
      SCOPED_TRACE(common::dtype_info(type) + " " + std::to_string(choice));
      Table table(type, choice & 1 ? Type::f16 : Type::f32);
      embag_params_t& params = table.params;
      params.algo = static_cast<embag_algo_t>(1 + calls++ % 3);
      params.dtypes.indices = params.dtypes.offsets = choice & 1 ? Type::s32 : Type::s64;
      params.include_last_offset = choice & 2;
      params.is_weights = choice & 2 && params.algo != embag_algo_t::max;
      if (choice & 4)
        params.padding_idx = 2, params.dst_stride = kWidth + 3, params.dtypes.output = Type::bf16;
      Buffer indices(params.dtypes.indices, kIndices), offsets(params.dtypes.offsets, kOffsets),
          weights(Type::f32, Doubles(kWeights.begin(), kWeights.end()));
      const Doubles expected = table.Bags();

      Buffer direct(params.dtypes.output, expected.size()), object = direct;
      ASSERT_TRUE(Succeeds(embedding_bag_direct(table.bytes.data(), indices.data(), offsets.data(),
                                                kWeights.data(), direct.data(), params)));
      EXPECT_TRUE(Near(direct, expected));

      const auto context = embag_context_t()
                               .set_param("table", tensor_t()
                                                       .set_size({kRows, kWidth})
                                                       .set_data_type(type)
                                                       .set_storage(table.bytes.data(), table.bytes.size())
                                                       .create())
                               .set_algo(params.algo)
                               .set_padding_index(params.padding_idx)
                               .set_include_last_offset(params.include_last_offset)
                               .set_is_weights(params.is_weights)
                               .set_fp16_scale_bias(params.fp16_scale_bias)
                               .create();
      auto bags = embag_operator_t().set_context(context).create();
      bags.set_input("indices", indices.borrow({7}).create())
          .set_input("offsets", offsets.borrow({3u + params.include_last_offset}).create());
      if (params.is_weights) bags.set_input("weights", weights.borrow({7}).create());
      ASSERT_TRUE(Succeeds(
          bags.set_output("output",
                          object.borrow({3, kWidth}).set_aligned_size({3, expected.size() / 3}).create())
              .execute()));
      EXPECT_TRUE(Near(object, expected));
    }
  }
}

TEST(Embedding, LooksUpRowsThroughBothApis) {
  Table table(Type::bf16);
  table.params.padding_idx = 8;
  Buffer indices(Type::s64, kIndices), direct(Type::f32, 7 * kWidth), object = direct;
  ASSERT_TRUE(
      Succeeds(embedding_direct(table.bytes.data(), indices.data(), nullptr, direct.data(), table.params)));
  EXPECT_TRUE(Near(direct, table.Rows()));

  const auto context = embag_context_t()
                           .set_param("table", tensor_t()
                                                   .set_size({kRows, kWidth})
                                                   .set_data_type(Type::bf16)
                                                   .set_storage(table.bytes.data(), table.bytes.size())
                                                   .create())
                           .set_padding_index(8)
                           .create();
  EXPECT_EQ(context.get_algo(), embag_algo_t::none);
  auto look_up = embag_operator_t().set_context(context).create().set_output(
      "output", object.borrow({7, kWidth}).create());
  EXPECT_TRUE(Fails(look_up.execute(), "indices", status_t::op_bad_io));
  ASSERT_TRUE(Succeeds(look_up.set_input("indices", indices.borrow({7}).create()).execute()));
  EXPECT_TRUE(Near(object, table.Rows()));
}

TEST(EmbeddingBag, LeavesOutPaddingThatIsNoRow) {
  for (const Type index_type : {Type::s32, Type::s64}) {
    for (const double padding : {-1, -100, kRows}) {
      // Row 2 is padding to the oracle, and `padding` stands in its place.
      Table table(Type::u4);
      table.params.algo = embag_algo_t::mean, table.params.padding_idx = 2;
      embag_params_t params = table.params;
      params.dtypes.indices = index_type, params.padding_idx = padding;
      Doubles padded = kIndices;
      std::replace(padded.begin(), padded.end(), 2.0, padding);
      const Buffer indices(index_type, padded), offsets(Type::s64, kOffsets);
      Buffer bags(Type::f32, 3 * kWidth), rows(Type::f32, 7 * kWidth);
      ASSERT_TRUE(Succeeds(embedding_bag_direct(table.bytes.data(), indices.data(), offsets.data(), nullptr,
                                                bags.data(), params)));
      EXPECT_TRUE(Near(bags, table.Bags()));
      ASSERT_TRUE(
          Succeeds(embedding_direct(table.bytes.data(), indices.data(), nullptr, rows.data(), params)));
      EXPECT_TRUE(Near(rows, table.Rows()));

      params.padding_idx = -2;
      EXPECT_TRUE(Fails(embedding_direct(table.bytes.data(), indices.data(), nullptr, rows.data(), params),
                        "indices[1]"));
    }
  }
}

TEST(EmbagOperator, TakesALentTableWhoseSizeLeavesOutTheLastScaleAndBias) {
  Table table(Type::s8);
  const auto short_by = [&](size_t bytes) {
    tensor_t tensor = tensor_t().set_size({kRows, kWidth}).set_data_type(Type::s8);
    return embag_context_t()
        .set_param("table", tensor.set_storage(table.bytes.data(), table.bytes.size() - bytes).create())
        .create();
  };
  EXPECT_FALSE(short_by(5).check());

  Buffer indices(Type::s64, kIndices), offsets(Type::s64, kOffsets), output(Type::f32, 3 * kWidth);
  auto bags = embag_operator_t().set_context(short_by(4)).create();
  bags.set_input("indices", indices.borrow({7}).create()).set_input("offsets", offsets.borrow({3}).create());
  ASSERT_TRUE(Succeeds(bags.set_output("output", output.borrow({3, kWidth}).create()).execute()));
  EXPECT_TRUE(Near(output, table.Bags()));
  EXPECT_TRUE(Fails(bags.set_input("weights", output.borrow({7}).create()).execute(), "is_weights",
                    status_t::op_bad_io));
}

TEST(EmbeddingBag, RunsAGroupOfTables) {
  Table first(Type::u4), second(Type::f32);
  second.params.algo = embag_algo_t::mean;
  first.params.padding_idx = -100, second.params.padding_idx = kRows;
  const Buffer indices(Type::s64, kIndices), offsets(Type::s64, kOffsets);
  Buffer outputs[] = {{Type::f32, 3 * kWidth}, {Type::f32, 3 * kWidth}};
  const auto run = [&](const std::vector<void*>& dsts) {
    return group_embedding_bag_direct({first.bytes.data(), second.bytes.data()},
                                      {indices.data(), indices.data()}, {offsets.data(), offsets.data()},
                                      {nullptr, nullptr}, dsts, {first.params, second.params});
  };
  ASSERT_TRUE(Succeeds(run({outputs[0].data(), outputs[1].data()})));
  EXPECT_TRUE(Near(outputs[0], first.Bags()));
  EXPECT_TRUE(Near(outputs[1], second.Bags()));
  EXPECT_TRUE(Fails(run({outputs[0].data()}), "dsts"));
  EXPECT_TRUE(Fails(run({outputs[0].data(), nullptr}), "NULL"));
}

TEST(EmbeddingBag, RefusesBadArguments) {
  const Table table(Type::f32);
  const Buffer indices(Type::s64, kIndices), offsets(Type::s64, kOffsets);
  Buffer output(Type::f32, 3 * kWidth);
  const auto run = [&](void (*change)(embag_params_t&)) {
    embag_params_t params = table.params;
    return change(params), embedding_bag_direct(table.bytes.data(), indices.data(), offsets.data(), nullptr,
                                                output.data(), params);
  };
  EXPECT_TRUE(Fails(run([](embag_params_t& params) { params.num_embeddings = 8; }), "indices[2]"));
  EXPECT_TRUE(Fails(run([](embag_params_t& params) { params.embedding_dim = -5; }), "-5"));
  EXPECT_TRUE(Fails(run([](embag_params_t& params) { params.is_weights = true; }), "weights"));
  EXPECT_TRUE(Fails(run([](embag_params_t& params) { params.algo = kUnknown<embag_algo_t>; }), "99"));
  EXPECT_TRUE(Fails(run([](embag_params_t& params) { params.kernel = kUnknown<embag_kernel_t>; }), "kernel"));
  EXPECT_TRUE(Fails(run([](embag_params_t& params) { params.dtypes.table = Type::none; }), "table"));
  EXPECT_TRUE(Fails(
      embedding_bag_direct(nullptr, indices.data(), offsets.data(), nullptr, output.data(), table.params),
      "table"));
  EXPECT_TRUE(Fails(
      embedding_bag_direct(table.bytes.data(), indices.data(), nullptr, nullptr, output.data(), table.params),
      "offsets"));
  EXPECT_TRUE(
      Fails(embedding_direct(table.bytes.data(), nullptr, nullptr, output.data(), table.params), "indices"));
  EXPECT_TRUE(Near(output, Doubles(3 * kWidth, NAN)));

  // There is no room for the scales and biases.
  EXPECT_FALSE(
      embag_context_t()
          .set_param("table", tensor_t().set_size({4, 8}).set_data_type(Type::s8).set_storage().create())
          .create()
          .check());
  EXPECT_TRUE(Blames("12 bytes"));
}

}  // namespace
}  // namespace zendnnl::test
