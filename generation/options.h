// How to generate text. The settings have the names and the results of Transformers' `generate`.
#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct GenerateOptions {
  int64_t max_new_tokens = 50;
  double temperature = 0;  // Zero is greedy. `top_k`, `top_p` and `min_p` need more.
  int64_t top_k = 0;       // Zero is all.
  double top_p = 1;
  uint64_t seed = 42;

  // Either callback may be null. Both run on the caller's thread. This one gets each piece of the
  // text once later tokens cannot change it.
  std::function<void(std::string_view piece)> on_text;

  // Gets each token with such a piece, which may be empty, and then -1 with any text that is left.
  // Returning false cancels the request, which gives the pieces so far. Under beam search, all
  // tokens come at the end.
  std::function<bool(int32_t token, std::string_view piece)> on_token;

  double min_p = 0;
  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  int64_t min_new_tokens = 0;

  // The text ends with the token that completes one of these.
  std::vector<std::string> stop;

  int64_t num_beams = 1;  // The next two need more.
  double length_penalty = 1;
  bool early_stopping = false;

  // These count the prompt too, or a decoder's start token. Each holds only where its count of new
  // tokens is zero.
  int64_t min_length = 0;
  int64_t max_length = 0;

  // Lets another thread cancel the request, also while it waits or searches with beams.
  std::stop_token cancel;
};

}  // namespace lockstep
