#include "trainer/tasks/masking.h"

#include <algorithm>
#include <cmath>

#include "core/math/random.h"
#include "ops/ops.h"

namespace lockstep::trainer {
namespace {

std::vector<bool> ChooseWords(const std::vector<Word>& words, double share, int longest_span,
                              uint64_t key) {
  const int64_t count = std::ssize(words);
  int64_t tokens = 0;
  for (const Word& word : words) tokens += word.end - word.begin;
  // Rounded at random, so that short rows also have that share on average.
  int64_t budget = std::max<int64_t>(
      1, static_cast<int64_t>(share * static_cast<double>(tokens) + UniformAt(key, 0)));
  std::vector<bool> chosen(count);
  const auto touches = [&](int64_t a, int64_t b) {
    return a >= 0 && b < count && words[a].end == words[b].begin;
  };
  const auto crowded = [&](int64_t word, int64_t neighbour) {
    return longest_span > 1 && touches(std::min(word, neighbour), std::max(word, neighbour)) &&
           chosen[neighbour];
  };
  for (int64_t i = 0; i < count && budget > 0; ++i) {
    const int64_t first = PermuteIndex(FoldKey(key, "start"), i, count);
    if (crowded(first, first - 1)) continue;
    const auto span = static_cast<int64_t>(1 + FoldKey(FoldKey(key, "span"), i) % longest_span);
    for (int64_t at = first; at < first + span && (at == first || touches(at - 1, at)); ++at) {
      if (chosen[at] || crowded(at, at + 1) || words[at].end - words[at].begin > budget) break;
      chosen[at] = true;
      budget -= words[at].end - words[at].begin;
    }
  }
  return chosen;
}

int32_t RandomToken(const TaskContext& context, uint64_t key) {
  const int64_t count = std::min(context.limits.vocabulary,
                                 context.tokenizer ? context.tokenizer->size() : INT64_MAX);
  int32_t id = 0;
  for (int attempt = 0; attempt < 16; ++attempt) {
    id = static_cast<int32_t>(FoldKey(key, attempt) % count);
    if (!context.tokenizer || !context.tokenizer->IsSpecial(id)) break;
  }
  return id;
}

}  // namespace

int32_t MaskToken(const TaskContext& context) {
  const std::optional<int32_t> own =
      context.tokenizer ? context.tokenizer->SpecialId("mask_token") : std::nullopt;
  const int64_t id =
      own ? *own
          : context.config.Int("mask_token_id", context.tokenizer ? context.tokenizer->size() : -1);
  Require(id >= 0 && id < context.limits.vocabulary,
          "masking needs a mask token: use a tokenizer that has one, set \"mask_token_id\" in "
          "config.json, or give each row \"labels\"");
  return static_cast<int32_t>(id);
}

void MaskWords(const TaskContext& context, const std::vector<Word>& words, int longest_span,
               uint64_t key, Example& example) {
  example.labels.assign(example.ids.size(), kIgnoreLabel);
  if (words.empty()) return;
  const int32_t mask = MaskToken(context);
  const std::vector<bool> chosen =
      ChooseWords(words, context.flags.mlm_probability, longest_span, key);
  for (size_t word = 0; word < words.size(); ++word) {
    for (int32_t at = words[word].begin; chosen[word] && at < words[word].end; ++at) {
      example.labels[at] = example.ids[at];
      const double draw = UniformAt(FoldKey(key, "action"), at);
      if (draw < 0.9)
        example.ids[at] =
            draw < 0.8 ? mask : RandomToken(context, FoldKey(FoldKey(key, "token"), at));
    }
  }
}

Example MaskedTokens(const TaskContext& context, Example example, int longest_span, uint64_t key) {
  if (!example.labels.empty()) return example;
  std::vector<Word> tokens;
  for (int32_t at = 0; at < std::ssize(example.ids); ++at) {
    if (!context.tokenizer || !context.tokenizer->IsSpecial(example.ids[at]))
      tokens.push_back({at, at + 1});
  }
  MaskWords(context, tokens, longest_span, key, example);
  return example;
}

Example WithUsualShareOfLabels(const DataFlags& flags, Example example) {
  example.labels.assign(example.ids.size(), kIgnoreLabel);
  std::fill_n(example.labels.begin(),
              std::lround(flags.mlm_probability * static_cast<double>(example.ids.size())), 0);
  return example;
}

Batch CollateMasked(const TaskContext& context, const std::vector<Example>& examples) {
  Batch batch;
  std::vector<Ids> labels;
  for (const Example& example : examples) labels.push_back(example.labels);
  AddEncoderInputs(context, examples, context.pads_rows, batch).AddCountedLabels(labels);
  batch.counts["tokens"] = CountLabels(labels);
  return batch;
}

}  // namespace lockstep::trainer
