// Generates tokens one at a time, with a key-value cache.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "generation/feed.h"
#include "generation/limits.h"

namespace lockstep {

struct Sampling {
  double temperature = 0;  // Zero is greedy.
  int64_t top_k = 0;
  double top_p = 1;
};

// `draw` is uniform in [0, 1).
int32_t ChooseToken(std::span<const float> logits, const Sampling& sampling, double draw);

// The text that `generated` adds to `prompt`. A token's text may depend on what comes before it.
std::string TextAfter(const Tokenizer& tokenizer, const std::vector<int32_t>& prompt,
                      const std::vector<int32_t>& generated);

class Generator {
 public:
  using Ids = std::vector<int32_t>;

  // How to choose tokens, and when to stop.
  struct Decoding {
    int64_t max_new_tokens;
    Sampling sampling;
    std::function<void(const Ids& so_far)> on_token;  // May be null.
    Ids more_ends;  // For Continue: tokens to stop at, besides the model's own.
  };

  // The tokens that the model has read, and its cache of them.
  struct Past {
    Ids ids;
    Feed cache;
  };

  // The model to generate from.
  struct SteppedModel {
    // Takes "decoder_input_ids" and the cache, and gives "logits" and the cache.
    std::function<TensorMap(const Feed&)> step;
    Json config;
    Json generation_config;
    Limits limits;
    // If the weights are sharded, a rank that has finished goes on, since the others need its
    // shards.
    bool sharded = false;
  };

  Generator(SteppedModel model, uint64_t seed);

  // The names of the first lengths of one of a step's outputs, or none if it is not in the cache.
  static std::vector<std::string> CacheLengths(std::string_view output);

  // The tokens that continue `prompt`, without the end-of-text token. Once the model has no more
  // positions, it sees only the latest tokens. A `past` that is kept from call to call saves
  // reading a prompt's start again, where that is all that the last call read.
  Ids Continue(Ids prompt, const Decoding& decoding, Past* past = nullptr);

  // For an encoder-decoder model: the output for each row of "input_ids" and "attention_mask".
  // `on_token` follows the first row.
  std::vector<Ids> Translate(Feed source, const Decoding& decoding);

  // Runs Translate on `prompt` if `translates`, or else Continue, and returns the text. `on_text`
  // may be null. It gets each piece of the text once later tokens cannot change it.
  std::string Write(const Tokenizer& tokenizer, const std::string& prompt, bool translates,
                    Decoding decoding, const std::function<void(std::string_view)>& on_text);

  // True for an end-of-text token.
  bool Ends(int32_t token) const;

 private:
  // A special token's id from generation_config.json, or else config.json.
  std::vector<int32_t> ConfiguredIds(const char* key) const;

  // Runs one step on `tokens`, keeps the cache in `feed`, and chooses the next token of each row.
  Ids Step(Feed& feed, const std::vector<Ids>& tokens, const Sampling& sampling);

  SteppedModel model_;
  uint64_t key_;
  int64_t draws_ = 0;
};

}  // namespace lockstep
