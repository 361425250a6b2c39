// One request's way to its text: greedy, sampled or by beam search. It sees only its own logits, so
// nothing else that runs can change it.
#pragma once

#include <exception>
#include <optional>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "generation/options.h"
#include "generation/stepped_model.h"

namespace lockstep {

// Thrown for a prompt that the settings leave no room after. `index` is its place among those that
// were given together.
struct RefusedPrompt : Error {
  explicit RefusedPrompt(const std::string& message, int64_t place = 0)
      : Error(message), index(place) {}

  int64_t index;
};

// A text in the making.
struct Beam {
  std::vector<int32_t> tokens;  // The prompt or the start token, and all that were chosen.
  float score = 0;              // The sum of those choices' log probabilities.

  int64_t first = 0;  // The model sees the tokens from here on.
  RowCache cache;
  std::span<float> logits;  // For the next token. Empty until the model has read all.
  std::shared_ptr<const void> logits_owner;

  int64_t row_length() const { return std::ssize(tokens) - first; }
};

class Search {
 public:
  using Ids = std::vector<int32_t>;

  // `start` has the prompt, and any source. The tokenizer is needed only for stop strings.
  Search(Beam start, GenerateOptions options, Ids ends, std::optional<Tokenizer> tokenizer);

  const GenerateOptions& options() const { return options_; }
  int64_t most_tokens() const { return most_; }  // New ones.

  // Those that are still open.
  std::vector<Beam>& beams() { return beams_; }

  // Chooses the next token of each beam, from its logits.
  void Advance();

  // Ends it here. The beams stay until the generator has taken what it can use of them.
  void Stop(std::exception_ptr failure = nullptr);

  bool done() const { return done_; }
  const std::exception_ptr& failure() const { return failure_; }

  // The tokens that are settled, without an end-of-text token.
  const Ids& generated() const { return generated_; }
  bool was_cut() const { return was_cut_; }  // It ended only by its length.

 private:
  enum class Ending : uint8_t { kNone, kEndToken, kStopString, kLength };

  struct Finished {
    float score;
    Ids tokens;
    Ending ending;
  };

  void ApplySettings(Beam& beam) const;
  Ending EndingOf(const Ids& tokens) const;
  void AdvanceOne();
  void AdvanceBeams();
  float Normalized(float score) const;

  const GenerateOptions options_;
  const Ids ends_;
  const std::optional<Tokenizer> tokenizer_;
  const int64_t prompt_length_;
  const int64_t most_;
  std::vector<Beam> beams_;
  std::vector<Finished> finished_;  // The best first.
  int64_t steps_ = 0;
  Ids generated_;
  bool done_ = false;
  bool was_cut_ = false;
  std::exception_ptr failure_;
};

}  // namespace lockstep
