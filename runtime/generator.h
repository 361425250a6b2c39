// Generates tokens one at a time, with a key-value cache.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "runtime/feed.h"
#include "runtime/limits.h"

namespace lockstep {

struct Sampling {
  double temperature = 0;  // Zero is greedy.
  int64_t top_k = 0;
  double top_p = 1;
};

// `draw` is uniform in [0, 1).
int32_t ChooseToken(std::span<const float> logits, const Sampling& sampling, double draw);

// The text that `generated` adds to `prompt`. A token's text may depend on what comes before it.
std::string TextAfter(const Tokenizer& tokenizer, std::vector<int32_t> prompt,
                      const std::vector<int32_t>& generated);

class Generator {
 public:
  using Ids = std::vector<int32_t>;

  struct Request {
    int64_t max_new_tokens;
    Sampling sampling;
    std::function<void(const Ids& so_far)> on_token;  // May be null.
  };

  struct Model {
    // Takes "decoder_input_ids" and the cache, and gives "logits" and the cache.
    std::function<TensorMap(const Feed&)> step;
    Json config;
    Json generation_config;
    Limits limits;
    bool sharded =
        false;  // A rank that has finished then goes on, since the others need its shards.
  };

  Generator(Model model, uint64_t seed);

  // The names of the first lengths of one of a step's outputs, or none if it is not in the cache.
  static std::vector<std::string> CacheLengths(std::string_view output);

  // The tokens that continue `prompt`, without the end-of-text token. Once the model has no more
  // positions, it sees only the latest tokens.
  Ids Continue(Ids prompt, const Request& request);

  // For an encoder-decoder model: the output for each row of "input_ids" and "attention_mask".
  // `on_token` follows the first row.
  std::vector<Ids> Translate(Feed source, const Request& request);

  // The text of either, for `prompt`. `on_text` may be null. It gets each piece once that is
  // certain.
  std::string Write(const Tokenizer& tokenizer, const std::string& prompt, bool translates,
                    Request request, const std::function<void(std::string_view)>& on_text);

  bool Ends(int32_t token) const;

 private:
  // A special token's id from generation_config.json, or else config.json.
  std::vector<int32_t> ConfiguredIds(const char* key) const;

  // Runs one step on `tokens`, keeps the cache in `feed`, and chooses the next token of each row.
  Ids Step(Feed& feed, const std::vector<Ids>& tokens, const Sampling& sampling);

  Model model_;
  uint64_t key_;
  int64_t draws_ = 0;
};

}  // namespace lockstep
