// llama.cpp doing what the `generate` example does, and printing the same.
//
//   llama MODEL THREADS COUNT TOKEN...   the likeliest COUNT tokens after these
//   llama MODEL OUTPUT                   a copy of the model in Q4_0, with its token embeddings in Q8_0

#include <llama-cpp.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int Quantize(const char* from, const char* to) {
  llama_model_quantize_params settings = llama_model_quantize_default_params();
  settings.ftype = LLAMA_FTYPE_MOSTLY_Q4_0;
  settings.pure = true;
  settings.token_embedding_type = GGML_TYPE_Q8_0;
  return llama_model_quantize(from, to, &settings);
}

}  // namespace

int main(int count, char** arguments) {
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_backend_init();
  if (count == 3) return Quantize(arguments[1], arguments[2]);

  std::vector<llama_token> prompt;
  for (int i = 4; i < count; ++i) prompt.push_back(std::atoi(arguments[i]));
  const int wanted = std::atoi(arguments[3]);
  const llama_model_ptr model(llama_model_load_from_file(arguments[1], llama_model_default_params()));
  if (!model) return EXIT_FAILURE;
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = prompt.size() + wanted;
  settings.n_threads = settings.n_threads_batch = std::atoi(arguments[2]);
  const llama_context_ptr context(llama_init_from_model(model.get(), settings));
  const int words = llama_vocab_n_tokens(llama_model_get_vocab(model.get()));
  const llama_batch_ext_ptr batch(llama_batch_ext_init(context.get()));
  llama_pos position = 0;
  const auto next_after = [&](const llama_token* tokens, int length) {
    llama_batch_ext_clear(batch.get());
    for (int i = 0; i < length; ++i, ++position) {
      llama_batch_ext_set_pos(batch.get(), llama_batch_ext_add_token(batch.get(), 0, tokens[i]), &position);
    }
    llama_batch_ext_set_output_logits(batch.get(), length - 1, true);
    if (llama_process(context.get(), LLAMA_PROCESS_TYPE_DECODE, batch.get())) std::exit(EXIT_FAILURE);
    const float* const logits = llama_get_logits_ith(context.get(), -1);
    return static_cast<llama_token>(std::max_element(logits, logits + words) - logits);
  };

  // The weights are mapped from their file, so an untimed pass brings them in.
  next_after(prompt.data(), 2);
  llama_memory_clear(llama_get_memory(context.get()), true);
  position = 0;

  const double start = Now();
  llama_token token = next_after(prompt.data(), prompt.size());
  const double middle = Now();
  for (int i = 0; i < wanted; ++i) {
    std::printf("%d ", token);
    token = next_after(&token, 1);
  }
  std::fprintf(stderr, "prompt: %zu tokens, %.1f tokens/s\ndecoding: %d tokens, %.1f tokens/s\n",
               prompt.size(), prompt.size() / (middle - start), wanted, wanted / (Now() - middle));
}
