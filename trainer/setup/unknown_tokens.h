// Tells when a tokenizer has no tokens for much of the text, which the model
// then never sees.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "data/tokenizer/tokenizer.h"
#include "io/json.h"

namespace lockstep::trainer {

class UnknownTokens {
 public:
  explicit UnknownTokens(const std::optional<Tokenizer>& tokenizer);

  void AddInput(std::span<const int32_t> ids) { Add(ids, inputs_); }
  void AddTarget(std::span<const int32_t> ids) { Add(ids, targets_); }

  // The counts, for ReportUnknownTokens. They are cached with the tokenized data.
  Json Counts() const;

 private:
  struct Count {
    int64_t unknown = 0;
    int64_t all = 0;  // Without the markers that the tokenizer adds.
  };

  void Add(std::span<const int32_t> ids, Count& count) const;

  const std::optional<Tokenizer>& tokenizer_;
  std::optional<int32_t> id_;
  Count inputs_;
  Count targets_;
};

// The id of the unknown token. Unset for a tokenizer that can write any text.
std::optional<int32_t> UnknownId(const Tokenizer& tokenizer);

// Prints a warning if the share is large. `source` names the text.
void ReportUnknownTokens(const std::string& source, const Json& counts);

}  // namespace lockstep::trainer
