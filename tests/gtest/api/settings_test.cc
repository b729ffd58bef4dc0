// Variables, the JSON file and the logs. They are read once, so each case is a new process.

#include <unistd.h>

#include <filesystem>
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
  for (const char* name : {"ZENDNNL_MATMUL_ALGO", "ZENDNNL_API_LOG_LEVEL", "ZENDNNL_ENABLE_PROFILER",
                           "ZENDNNL_MAX_ISA", "ZENDNNL_EMBAG_ALGO", "ZENDNNL_AUTO_TUNER_TYPE",
                           "ZENDNNL_MATMUL_EVAL_ITER", "OMP_NUM_THREADS", "ZENDNNL_MICROARCH"}) {
    ExpectLog({{name, "-7"}},
              "^" + Warning(std::string(name) + ": expected .*, found \"-7\"") + "isa=.* debug=0$");
  }
}

TEST(Settings, HintAtABackEndOrTheTunerAndTheLogSaysWhatRan) {
  const auto expect_kernels = [](Variables variables, const std::vector<std::string>& kernels) {
    std::string pattern = "^(" + Warning("this build lacks") + ")?";
    for (const std::string& kernel : kernels) pattern += "[^\n]*kernel=" + kernel + ":[^\n]*\n";
    variables["ZENDNNL_API_LOG_LEVEL"] = "3";
    ExpectLog(variables, pattern);
  };
  const std::string own = "(portable|(a[mv]x|neon)[a-z0-9_]*)",
                    onednn = ZENDNNL_DEPENDS_ONEDNN ? "onednn" : own,
                    libxsmm = ZENDNNL_DEPENDS_LIBXSMM ? "libxsmm" : own,
                    aocldlp = ZENDNNL_DEPENDS_AOCLDLP ? "aocldlp" : own;
  expect_kernels({{"ZENDNNL_MATMUL_ALGO", "2"}}, {onednn, onednn});
  expect_kernels({{"ZENDNNL_MATMUL_ALGO", "6"}}, {libxsmm, libxsmm});
  expect_kernels({{"ZENDNNL_MATMUL_ALGO", "1"}}, {aocldlp, aocldlp});
  expect_kernels({{"ZENDNNL_MATMUL_ALGO", "aocl_dlp"}}, {aocldlp, aocldlp});
  expect_kernels({}, {own, own});
  expect_kernels({{"ZENDNNL_BMM_ALGO", "6"}}, {own, own});
  expect_kernels({{"ZENDNNL_MATMUL_ALGO", "auto"}, {"ZENDNNL_MATMUL_AUTO_ALGO_CANDIDATES", "10, 6"}},
                 {own, libxsmm, own, libxsmm});
}

TEST(Settings, SayWhenTheKernelsThatWereAskedForAreMissing) {
  const auto unless = [](bool is_built, const std::string& text) {
    return "^" + (is_built ? "" : Warning(text + ": this build lacks")) + "isa=";
  };
  ExpectLog({{"ZENDNNL_MATMUL_ALGO", "2"}}, unless(ZENDNNL_DEPENDS_ONEDNN, "onednn in ZENDNNL_MATMUL_ALGO"));
  ExpectLog({{"ZENDNNL_MATMUL_AUTO_ALGO_CANDIDATES", "1,7"}},
            unless(ZENDNNL_DEPENDS_AMDBLIS, "amdblis in .*"));
  ExpectLog({}, unless(ZENDNNL_DEPENDS_FBGEMM, "fbgemm in runtime_variables.embag.kernel"),
            R"({"runtime_variables": {"embag": {"kernel": "fbgemm"}}})");
  ExpectLog({{"ZENDNNL_MATMUL_ALGO", "1"}, {"ZENDNNL_MATMUL_AUTO_ALGO_CANDIDATES", "1,4"}}, "^isa=");
  ExpectLog({{"ZENDNNL_BMM_ALGO", "9"}}, "^" + Warning("other than the reference") + "isa=");
}

TEST(Logs, SayOnceThatACallHintsAtAMissingBackEnd) {
  const auto hint_twice = [] {
    clearenv();
    DirectMatmul call(2, 64, 64);
    call.params.lowoha_algo = decltype(call.params.lowoha_algo)::onednn;
    _exit(!(Succeeds(call.Run()) && Succeeds(call.Run())));
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(hint_twice(), testing::ExitedWithCode(0),
              "^" + (ZENDNNL_DEPENDS_ONEDNN ? "" : Warning("onednn in a call: this build lacks")) + "$");
}

TEST(Logs, AreSilentAboutAHintAtAoclDlpWhichStartsNoThread) {
  const auto hint = [] {
    clearenv();
    DirectMatmul call(40, 200, 200);
    call.params.lowoha_algo = decltype(call.params.lowoha_algo)::aocl_dlp_blocked;
    call.params.num_threads = 1;
    const auto threads = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    const auto before = threads();
    _exit(!(Succeeds(call.Run()) && Near(call.c, call.PlainProduct()) && threads() == before));
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(hint(), testing::ExitedWithCode(0), "^$");
}

TEST(Settings, TheFileWinsOverTheEnvironment) {
  const std::string file = "\xef\xbb\xbf{\r\n\"Log_Levels\": {\"test\": \"INFO\",\r\n\"debug\": 3}}\r\n";
  ExpectLog({{"ZENDNNL_DEBUG_LOG_LEVEL", "0"}}, "^" + Line("TEST   \\]\\[info", "sum=3") + "isa=.* debug=1$",
            file);
}

TEST(Settings, WhatTheFileLeavesOutComesFromTheEnvironment) {
  const Variables debug = {{"ZENDNNL_DEBUG_LOG_LEVEL", "3"}};
  for (const char* file : {"{}", R"({"log_levels": null})", R"({"log_levels": {"api": 1}})",
                           R"({"log_levels": {"debug": null}})", R"({"log_levels": {"debug": ""}})"})
    ExpectLog(debug, "^isa=.* debug=1$", file);
  ExpectLog(debug, "^" + Warning("log_levels.debug: expected") + "isa=.* debug=1$",
            R"({"log_levels": {"debug": "many"}})");
  ExpectLog(debug, "^" + Warning("log_levels: expected an object") + "isa=.* debug=1$",
            R"({"log_levels": 4})");
}

TEST(Settings, NameEachUnknownKey) {
  for (const auto& [file, warning] : std::map<std::string, std::string>{
           {R"({"other": {"a": 1, "b": 2}})", "unknown key \"other\""},
           {R"({"log_level": {"debug": 3}})", "unknown key \"log_level\""},
           {R"({"log_levels": {"degub": 3}})", "did you mean log_levels.debug"},
           {R"({"log_levels.debug": 3})", "an object inside another"},
           {R"({"runtime_variables": {"matmul": {"kernel": 2}}})", "\"runtime_variables.matmul.kernel\""}}) {
    ExpectLog({}, "^" + Warning(warning) + "isa=.* debug=0$", file);
  }
}

TEST(Settings, KnowEveryKeyAndCommentOfZenDnn) {
  ExpectLog({}, "^isa=", R"({
      "__description": "a comment", "global_cache_off": true, "postop_cache": {"enable": true},
      "log_levels": {"__description": ["a", "comment"], "common": "verbose"},
      "profiler": {"enable_profiler": false}, "lru_cache": {"capacity": 1024},
      "runtime_variables": {
        "embag": {"kernel": "native"},
        "matmul": {"mm_kernel": "none", "bmm_kernel": "none", "weight_cache": "0", "zp_comp_cache": "1",
                   "otf_bpack": "1", "mm_partitioner_enabled": "on", "tile_m": 8, "tile_n": 8}}})");
}

TEST(Settings, NameAMisspeltVariableButNotThoseOfOtherPrograms) {
  for (const char* name : {"ZENDNNL_NUM_THREAD", "ZENDNN_NUM_THREADS", "zendnnl_num_threads"})
    ExpectLog({{name, "3"}},
              "^" + Warning(name + std::string(": did you mean ZENDNNL_NUM_THREADS")) + "isa=");
  ExpectLog({{"ZENDNNL_CACHE_DIR", "/a"}, {"ZENDNNL_GRP_MATMUL_ALGO", "1"}, {"MKL_NUM_THREADS", "1"}},
            "^isa=");
  ExpectLog({{"ZENDNN_MATMUL_ALGO", "1"}, {"ZENDNNL_MATMUL_ALGO", "1"}}, "^isa=");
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
