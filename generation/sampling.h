// From a row of logits to the next token.
#pragma once

#include <span>

#include "generation/options.h"

namespace lockstep {

// Throws, naming the likely causes, unless all are finite.
void RequireFinite(std::span<float> logits);

void TakeLogSoftmax(std::span<float> logits);

// Applies repetition_penalty and no_repeat_ngram_size to the scores of what follows `tokens`.
void DiscourageRepeats(const GenerateOptions& options, std::span<const int32_t> tokens,
                       std::span<float> scores);

// The `count` tokens that have the highest scores, from the highest down. Equals go by their ids.
std::vector<int32_t> Likeliest(std::span<const float> scores, int64_t count);

// Greedily, or by sampling. `draw` is uniform in [0, 1).
int32_t ChooseToken(std::span<const float> logits, const GenerateOptions& options, double draw);

}  // namespace lockstep
