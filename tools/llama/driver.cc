// Runs llama.cpp's library on commands, so that a test or a benchmark can have several builds take turns.
//
// A command is a line of standard input. Its answer is a line with the seconds of any decoding and a count of
// bytes, and then those bytes. harness/driver.py describes the commands. It compiles with each version of
// llama.cpp that is tested.

#include <ggml-backend.h>
#include <llama-cpp.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <map>
#include <string>
#include <thread>
#include <vector>

// llama.cpp exports this for its own tools, but installs no header for it.
const std::vector<std::pair<std::string, ggml_tensor*>>& llama_internal_get_tensor_map(const llama_model*);

namespace {

using Bytes = std::vector<uint8_t>;

using Clock = std::chrono::steady_clock;

// When the last decoding ended, before its logits were copied.
thread_local Clock::time_point decoded;
std::map<int, llama_model_ptr> models;
std::map<int, llama_context_ptr> contexts;

void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "driver: cannot %s\n", what);
  std::_Exit(EXIT_FAILURE);
}

int Number() {
  int number = 0;
  std::cin >> number;
  return number;
}

std::string Text() {
  std::string text;
  std::cin >> std::quoted(text);
  return text;
}

ggml_type Type() {
  const std::string name = Text();
  int type = 0;
  while (name != ggml_type_name(ggml_type(type))) Require(++type < GGML_TYPE_COUNT, "find that type");
  return ggml_type(type);
}

llama_context* Context() { return contexts.at(Number()).get(); }

// The field changed its name and type.
template <typename Settings>
void SetMapping(Settings& settings, bool maps) {
  if constexpr (requires { settings.use_mmap; }) {
    settings.use_mmap = maps;
  } else {
    settings.load_mode = decltype(settings.load_mode)(maps);
  }
}

void Load() {
  llama_model_ptr& model = models[Number()];
  const std::string path = Text();
  llama_model_params settings = llama_model_default_params();
  settings.use_extra_bufts = Number();
  SetMapping(settings, Number());
  settings.n_gpu_layers = Number();
  static const llama_model_tensor_buft_override kExpertsOnCpu[] = {{"_exps", ggml_backend_cpu_buffer_type()},
                                                                   {}};
  if (Number()) settings.tensor_buft_overrides = kExpertsOnCpu;
  model.reset(llama_model_load_from_file(path.c_str(), settings));
  Require(model != nullptr, "load the model");
}

void Start() {
  llama_context_ptr& context = contexts[Number()];
  llama_model* const model = models.at(Number()).get();
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = Number();
  settings.n_seq_max = Number();
  settings.kv_unified = Number();
  settings.flash_attn_type = llama_flash_attn_type(Number());
  settings.type_k = settings.type_v = Type();
  if (Number()) settings.cb_eval = [](ggml_tensor*, bool, void*) { return true; };
  context.reset(llama_init_from_model(model, settings));
  Require(context != nullptr, "make the context");
}

void Decode(llama_context* context, int threads, int sequences, int tokens, bool wants_all, Bytes& answer) {
  const int words = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  llama_set_n_threads(context, threads, threads);

  llama_batch batch = llama_batch_init(sequences * tokens, 0, 1);
  for (int sequence = 0; sequence < sequences; ++sequence) {
    const llama_pos first = llama_memory_seq_pos_max(llama_get_memory(context), sequence) + 1;
    for (llama_pos position = first; position < first + tokens; ++position) {
      const int row = batch.n_tokens++;
      batch.token[row] = (position * 7919LL + sequence * 104729LL) % words;
      batch.pos[row] = position;
      batch.n_seq_id[row] = 1;
      batch.seq_id[row][0] = sequence;
      batch.logits[row] = wants_all || position == first + tokens - 1;
    }
  }
  Require(llama_decode(context, batch) == 0, "decode");
  llama_synchronize(context);
  decoded = Clock::now();
  for (int row = 0; row < batch.n_tokens; ++row) {
    if (!batch.logits[row]) continue;
    const auto* const logits = reinterpret_cast<const uint8_t*>(llama_get_logits_ith(context, row));
    answer.insert(answer.end(), logits, logits + words * sizeof(float));
  }
  llama_batch_free(batch);
}

void Decode(Bytes& answer) {
  llama_context* const context = Context();
  const int threads = Number(), sequences = Number(), tokens = Number(), wants_all = Number();
  Decode(context, threads, sequences, tokens, wants_all, answer);
}

void DecodeAtOnce(Bytes& answer) {
  const int steps = Number();
  std::map<int, Bytes> answers;
  {
    std::vector<std::jthread> threads;
    for (auto& [id, context] : contexts) {
      threads.emplace_back([steps, context = context.get(), own = &answers[id]] {
        for (int step = 0; step < steps; ++step) Decode(context, 2, 1, 1 + step % 3, true, *own);
      });
    }
  }
  for (const auto& [id, own] : answers) answer.insert(answer.end(), own.begin(), own.end());
}

void Truncate() {
  llama_context* const context = Context();
  llama_memory_seq_rm(llama_get_memory(context), -1, Number(), -1);
}

void Shift() {
  const llama_memory_t memory = llama_get_memory(Context());
  const int dropped = Number();
  llama_memory_seq_rm(memory, 0, 0, dropped);
  llama_memory_seq_add(memory, 0, dropped, -1, -dropped);
}

void Save(Bytes& answer) {
  llama_context* const context = Context();
  answer.resize(llama_state_get_size(context));
  answer.resize(llama_state_get_data(context, answer.data(), answer.size()));
}

void Restore() {
  llama_context* const context = Context();
  std::ifstream file(Text(), std::ios::binary);
  const Bytes state{std::istreambuf_iterator<char>(file), {}};
  Require(llama_state_set_data(context, state.data(), state.size()) != 0, "restore the state");
}

void Adapt() {
  llama_context* const context = Context();
  llama_adapter_lora* adapter =
      llama_adapter_lora_init(const_cast<llama_model*>(llama_get_model(context)), Text().c_str());
  float scale = 1;
  Require(adapter && llama_set_adapters_lora(context, &adapter, 1, &scale) == 0, "apply the adapter");
}

void ReadWeight(Bytes& answer) {
  const llama_model* const model = models.at(Number()).get();
  const std::string wanted = Text();
  for (const auto& [name, tensor] : llama_internal_get_tensor_map(model)) {
    if (name != wanted) continue;
    answer.resize(ggml_nbytes(tensor));
    ggml_backend_tensor_get(tensor, answer.data(), 0, answer.size());
  }
}

void Connect() {
  void* const add =
      ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("RPC"), "ggml_backend_rpc_add_server");
  ggml_backend_register(reinterpret_cast<ggml_backend_reg_t (*)(const char*)>(add)(Text().c_str()));
}

}  // namespace

int main() {
  ggml_backend_load_all();
  llama_backend_init();
  for (std::string command; std::cin >> command;) {
    Bytes answer;
    const auto start = Clock::now();
    // clang-format off
    if (command == "load") Load();
    else if (command == "start") Start();
    else if (command == "decode") Decode(answer);
    else if (command == "together") DecodeAtOnce(answer);
    else if (command == "truncate") Truncate();
    else if (command == "shift") Shift();
    else if (command == "save") Save(answer);
    else if (command == "restore") Restore();
    else if (command == "adapt") Adapt();
    else if (command == "weight") ReadWeight(answer);
    else if (command == "connect") Connect();
    else if (command == "free") contexts.clear(), models.clear();
    else Require(false, "understand the command");
    // clang-format on
    const std::chrono::duration<double> took = std::max(decoded, start) - start;
    std::printf("%.9f %zu\n", took.count(), answer.size());
    std::fwrite(answer.data(), 1, answer.size(), stdout);
    std::fflush(stdout);
  }
  contexts.clear();
  models.clear();
}
