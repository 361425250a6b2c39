#include "generation/search.h"

#include <algorithm>
#include <cmath>

#include "core/math/portable_math.h"
#include "core/math/random.h"
#include "generation/sampling.h"
#include "generation/text.h"

namespace lockstep {

Search::Search(Beam start, GenerateOptions options, Ids ends, std::optional<Tokenizer> tokenizer)
    : options_(std::move(options)),
      ends_(std::move(ends)),
      tokenizer_(std::move(tokenizer)),
      prompt_length_(std::ssize(start.tokens)),
      most_(std::min<int64_t>(INT32_MAX, options_.max_new_tokens > 0
                                             ? options_.max_new_tokens
                                             : options_.max_length - prompt_length_)) {
  if (options_.max_new_tokens == 0 && most_ < std::max<int64_t>(1, options_.min_new_tokens)) {
    throw RefusedPrompt(absl::StrCat("a prompt has ", prompt_length_, " tokens, and max_length is ",
                                     options_.max_length,
                                     most_ >= 1 ? ", which leaves fewer than min_new_tokens" : "",
                                     "; give max_new_tokens in its place"));
  }
  Require(std::min<int64_t>(INT32_MAX, options_.min_new_tokens) <= most_, "min_new_tokens is ",
          options_.min_new_tokens, ", and the text may have only ", most_);
  Require(options_.stop.empty() || tokenizer_, "stop strings need a tokenizer");
  beams_.push_back(std::move(start));
}

void Search::Stop(std::exception_ptr failure) {
  done_ = true;
  failure_ = std::move(failure);
}

void Search::Advance() {
  for (Beam& beam : beams_) ApplySettings(beam);
  options_.num_beams == 1 ? AdvanceOne() : AdvanceBeams();
}

// Transformers' beam search applies them to log probabilities, and its other searches to logits.
void Search::ApplySettings(Beam& beam) const {
  RequireFinite(beam.logits);
  if (options_.num_beams > 1) TakeLogSoftmax(beam.logits);
  DiscourageRepeats(options_, beam.tokens, beam.logits);
  if (steps_ >= (options_.min_new_tokens > 0 ? options_.min_new_tokens
                                             : options_.min_length - prompt_length_))
    return;
  for (const int32_t end : ends_) {
    if (end < std::ssize(beam.logits)) beam.logits[end] = -INFINITY;
  }
}

Search::Ending Search::EndingOf(const Ids& tokens) const {
  if (std::ranges::count(ends_, tokens.back()) != 0) return Ending::kEndToken;
  if (tokenizer_ && !options_.stop.empty() && CompletesStop(*tokenizer_, tokens, options_.stop))
    return Ending::kStopString;
  return std::ssize(tokens) - prompt_length_ == most_ ? Ending::kLength : Ending::kNone;
}

void Search::AdvanceOne() {
  Beam& beam = beams_[0];
  const double draw = UniformAt(FoldKey(options_.seed, "sampling"), steps_++);
  beam.tokens.push_back(ChooseToken(beam.logits, options_, draw));
  beam.logits = {};
  beam.logits_owner = nullptr;
  const Ending ending = EndingOf(beam.tokens);
  if (ending != Ending::kEndToken) generated_.push_back(beam.tokens.back());
  done_ = ending != Ending::kNone;
  was_cut_ = ending == Ending::kLength;
}

float Search::Normalized(float score) const {
  return score /
         static_cast<float>(portable::Pow(static_cast<double>(steps_), options_.length_penalty));
}

void Search::AdvanceBeams() {
  struct Candidate {
    float score;
    const Beam* parent;
    int32_t token;
  };
  ++steps_;
  const int64_t width = options_.num_beams;
  // Enough that `width` go on even if each beam's end tokens are among them.
  const int64_t wanted = std::max<int64_t>(2, 1 + std::ssize(ends_)) * width;
  std::vector<Candidate> candidates;
  for (const Beam& beam : beams_) {
    for (const int32_t token : Likeliest(beam.logits, wanted)) {
      if (beam.logits[token] > -INFINITY)
        candidates.push_back({beam.logits[token] + beam.score, &beam, token});
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
  candidates.resize(std::min(wanted, std::ssize(candidates)));

  std::vector<Beam> open;
  for (int64_t rank = 0; rank < std::ssize(candidates) && std::ssize(open) < width; ++rank) {
    const auto& [score, parent, token] = candidates[rank];
    Ids tokens = parent->tokens;
    tokens.push_back(token);
    if (const Ending ending = EndingOf(tokens); ending == Ending::kNone) {
      open.push_back({std::move(tokens), score, parent->first, parent->cache});
    } else if (rank < width) {
      finished_.push_back({Normalized(score), std::move(tokens), ending});
    }
  }
  std::ranges::stable_sort(finished_, std::greater(), &Finished::score);
  finished_.resize(std::min(width, std::ssize(finished_)));
  beams_ = std::move(open);

  // It supposes that the best open beam will not gain by growing, though a length penalty allows
  // it.
  done_ = beams_.empty() ||
          (std::ssize(finished_) == width &&
           (options_.early_stopping || Normalized(beams_[0].score) <= finished_.back().score));
  if (!done_) return;
  Require(!finished_.empty(), "the settings rule out every token; relax no_repeat_ngram_size");
  const Finished& best = finished_[0];
  generated_.assign(best.tokens.begin() + prompt_length_,
                    best.tokens.end() - (best.ending == Ending::kEndToken ? 1 : 0));
  was_cut_ = best.ending == Ending::kLength;
}

}  // namespace lockstep
