// The logits of the last model that one process loads: `llama_logits V_TYPE TOKENS CHUNK OUTPUT MODEL...`.
//
// Each model reads so many tokens, a chunk at a time and without flash attention, and is freed before the
// next.

#include <llama-cpp.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

std::vector<float> Read(const char* path, ggml_type v_type, int tokens, int chunk) {
  const llama_model_ptr model(llama_model_load_from_file(path, llama_model_default_params()));
  if (!model) std::exit(EXIT_FAILURE);
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = tokens;
  settings.type_k = settings.type_v = v_type;
  settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  settings.n_threads = settings.n_threads_batch = 2;
  const llama_context_ptr context(llama_init_from_model(model.get(), settings));
  const llama_batch_ext_ptr batch(llama_batch_ext_init(context.get()));
  const int words = llama_vocab_n_tokens(llama_model_get_vocab(model.get()));

  std::vector<float> all;
  for (llama_pos position = 0; position < tokens;) {
    llama_batch_ext_clear(batch.get());
    for (int i = 0; i < chunk; ++i, ++position) {
      const int index = llama_batch_ext_add_token(batch.get(), 0, position * position % words);
      llama_batch_ext_set_pos(batch.get(), index, &position);
      llama_batch_ext_set_output_logits(batch.get(), index, true);
    }
    if (llama_process(context.get(), LLAMA_PROCESS_TYPE_DECODE, batch.get())) std::exit(EXIT_FAILURE);
    for (int i = 0; i < chunk; ++i) {
      const float* const logits = llama_get_logits_ith(context.get(), i);
      all.insert(all.end(), logits, logits + words);
    }
  }
  return all;
}

}  // namespace

int main(int count, char** arguments) {
  llama_backend_init();
  const ggml_type v_type = arguments[1] == std::string("bf16") ? GGML_TYPE_BF16 : GGML_TYPE_F32;
  std::vector<float> logits;
  for (int i = 5; i < count; ++i)
    logits = Read(arguments[i], v_type, std::atoi(arguments[2]), std::atoi(arguments[3]));
  FILE* const output = std::fopen(arguments[4], "wb");
  return !output || std::fwrite(logits.data(), sizeof(float), logits.size(), output) != logits.size() ||
         std::fclose(output);
}
