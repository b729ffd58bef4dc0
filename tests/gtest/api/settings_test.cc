// Variables, the JSON file and the logs. They are read once, so each case is a new process.

#include <unistd.h>

#include <fstream>
#include <map>

#include "tests/gtest/api/direct_matmul.h"

namespace zendnnl::test {
namespace {

using Variables = std::map<std::string, std::string>;

// Multiplies twice by each of two constant weights, and ends by printing the state.
[[noreturn]] void RunWith(const Variables& variables, const std::string& file) {
  clearenv();
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  char path[] = "/tmp/zendnnl-settings-XXXXXX";
  if (!file.empty()) {
    close(mkstemp(path));
    std::ofstream(path) << file;
    setenv("ZENDNNL_CONFIG_FILE", path, 1);
  }
  DirectMatmul calls[] = {{2, 64, 64}, {2, 64, 64}};
  bool is_right = true;
  for (int i = 0; i < 4; ++i) {
    DirectMatmul& call = calls[i % 2];
    call.params.plugin_op = "two\nlines";
    is_right &= Succeeds(call.Run()) && Near(call.c, call.PlainProduct());
  }
  error_handling::testlog_info("sum=", 1 + 2);
  fprintf(stderr, "isa=%s threads=%d debug=%d", zendnnl_context_isa(nullptr),
          zendnnl_context_threads(nullptr), zendnnl_is_logged(ZENDNNL_LOG_DEBUG, ZENDNNL_LOG_INFO));
  unlink(path);
  _exit(!is_right);
}

void ExpectLog(const Variables& variables, const std::string& pattern, const std::string& file = "") {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(RunWith(variables, file), testing::ExitedWithCode(0), pattern);
}

// A pattern for one line of the log.
std::string Line(const std::string& tags, const std::string& text) {
  return "\\[" + tags + " *\\]\\[[0-9]+\\.[0-9]{6}\\]:" + text + "\n";
}
std::string Warning(const std::string& text) {
  return Line("COMMON \\]\\[warning", "[^\n]*" + text + "[^\n]*");
}

TEST(Settings, AreSilentByDefaultAndWithValidValues) {
  ExpectLog({}, "^isa=.* debug=0$");
  ExpectLog({{"ZENDNNL_MATMUL_ALGO", "1"},
             {"ZENDNNL_BMM_ALGO", "auto"},
             {"ZENDNNL_ENABLE_POSTOP_CACHE", " Off\r"},
             {"ZENDNNL_MAX_ISA", ""}},
            "^isa=.* debug=0$");
}

TEST(Settings, ChooseThreadsAndLevel) {
  ExpectLog({{"OMP_NUM_THREADS", "5,2"}, {"ZENDNNL_MAX_ISA", "Portable"}}, "^isa=portable threads=5 ");
  ExpectLog({{"OMP_NUM_THREADS", "5"}, {"ZENDNNL_NUM_THREADS", "3"}}, "^isa=.* threads=3 ");
}

TEST(Settings, NameEachInvalidValue) {
  for (const char* name :
       {"ZENDNNL_MATMUL_ALGO", "ZENDNNL_API_LOG_LEVEL", "ZENDNNL_ENABLE_PROFILER", "ZENDNNL_MAX_ISA",
        "ZENDNNL_EMBAG_ALGO", "ZENDNNL_AUTO_TUNER_TYPE", "ZENDNNL_MATMUL_EVAL_ITER", "OMP_NUM_THREADS"}) {
    ExpectLog({{name, "-7"}},
              "^" + Warning(std::string(name) + ": expected .*, found \"-7\"") + "isa=.* debug=0$");
  }
}

TEST(Settings, HintAtABackEndOrTheTunerAndTheLogSaysWhatRan) {
  const auto expect_kernels = [](Variables variables, const std::vector<std::string>& kernels) {
    std::string pattern = "^";
    for (const std::string& kernel : kernels) pattern += "[^\n]*kernel=" + kernel + ":[^\n]*\n";
    variables["ZENDNNL_API_LOG_LEVEL"] = "3";
    ExpectLog(variables, pattern);
  };
  const std::string own = "(portable|(avx|neon)[a-z0-9_]*)", onednn = ZENDNNL_DEPENDS_ONEDNN ? "onednn" : own,
                    libxsmm = ZENDNNL_DEPENDS_LIBXSMM ? "libxsmm" : own;
  expect_kernels({{"ZENDNNL_MATMUL_ALGO", "2"}}, {onednn, onednn});
  expect_kernels({{"ZENDNNL_MATMUL_ALGO", "6"}}, {libxsmm, libxsmm});
  expect_kernels({{"ZENDNNL_BMM_ALGO", "6"}}, {own, own});
  expect_kernels({{"ZENDNNL_MATMUL_ALGO", "auto"}, {"ZENDNNL_MATMUL_AUTO_ALGO_CANDIDATES", "1, 6"}},
                 {own, libxsmm, own, libxsmm});
}

TEST(Settings, TheFileReplacesTheEnvironment) {
  const std::string file =
      "\xef\xbb\xbf{\r\n\"log_levels\": {\"test\": \"INFO\", \"debug\": 3}, \"other\": "
      "1,\r\n\"runtime_variables\": "
      "{\"matmul\": {\"weight_cache\": \"0\"}}}\r\n";
  ExpectLog({{"ZENDNNL_API_LOG_LEVEL", "4"}}, "^" + Line("TEST   \\]\\[info", "sum=3") + "isa=.* debug=1$",
            file);
  ExpectLog({}, "^" + Warning("log_levels.debug") + "isa=.* debug=0$",
            R"({"log_levels": {"debug": "many"}})");
}

TEST(Settings, AFileThatCannotBeReadLeavesTheEnvironmentInForce) {
  const Variables debug = {{"ZENDNNL_DEBUG_LOG_LEVEL", "3"}};
  ExpectLog(debug, "^" + Warning("line 2") + "isa=.* debug=1$", "{\n,}");
  ExpectLog(debug, "^" + Warning("1 MiB") + "isa=.* debug=1$", std::string(1 << 20, ' ') + "{}");
  ExpectLog(debug, "^" + Warning("recursion limit") + "isa=.* debug=1$",
            R"({"deep": )" + std::string(100000, '['));
  ExpectLog({{"ZENDNNL_CONFIG_FILE", "/no/such.json"}}, "^" + Warning("/no/such.json") + "isa=");
}

TEST(Logs, HaveALineForEachCallInWhichTextStaysText) {
  const std::string call =
      "LOWOHA matmul_direct: M=2, N=64, K=64, alpha=1, beta=0, lda=64, ldb=64, ldc=64, transA=false, "
      "transB=false, input_dtype=f32, weight_dtype=f32, "
      "output_dtype=f32, bias_dtype=none, bias=false, is_weights_const=true, post_op=none, "
      "post_op_dtype=none, Batch_A=1, Batch_B=1, "
      "plugin_op=two\\\\nlines, dynamic_quant=false, kernel=[^,]+, weight_address=0x[0-9a-f]+";
  ExpectLog({{"ZENDNNL_ENABLE_PROFILER", "1"}},
            "^(" + Line("PROF   \\]\\[info", call + ", time=[0-9.]+ms") + "){4}isa=");
  ExpectLog({{"ZENDNNL_API_LOG_LEVEL", "3"}}, "^(" + Line("API    \\]\\[info", call) + "){4}isa=");
  ExpectLog({{"ZENDNNL_ENABLE_PROFILER", "1"}, {"ZENDNNL_PROFILE_LOG_LEVEL", "disabled"}}, "^isa=");
}

}  // namespace
}  // namespace zendnnl::test
