#include "trainer/tasks/encoder_inputs.h"

namespace lockstep::trainer {

bool Truncate(const TaskContext& context, Example& example, bool labels_align) {
  if (std::ssize(example.ids) <= context.max_length) return false;
  example.ids.resize(context.max_length);
  if (!example.type_ids.empty()) example.type_ids.resize(context.max_length);
  if (labels_align && !example.labels.empty()) example.labels.resize(context.max_length);
  return true;
}

Example EncodeText(const TaskContext& context, const std::string& text,
                   const std::optional<std::string>& pair, int64_t& truncated) {
  const Tokenizer& tokenizer = context.RequireTokenizer();
  Encoding encoding = tokenizer.Assemble(
      tokenizer.Encode(text), pair ? std::optional(tokenizer.Encode(*pair)) : std::nullopt,
      context.max_length);
  if (encoding.ids.empty()) throw EmptyText();
  context.CheckIds(encoding.ids);
  truncated += encoding.truncated;
  if (context.limits.token_types < 2) encoding.type_ids.clear();
  return {std::move(encoding.ids), std::move(encoding.type_ids)};
}

Batch CollateEncoderInputs(const TaskContext& context, const std::vector<Example>& examples) {
  Batch batch;
  std::vector<Ids> ids;
  std::vector<Ids> type_ids;
  for (const Example& example : examples) {
    ids.push_back(example.ids);
    type_ids.push_back(example.type_ids);
    batch.tokens += std::ssize(example.ids);
  }
  batch.feed.AddEncoderInputs(ids, context.limits.token_types > 0 ? &type_ids : nullptr);
  return batch;
}

}  // namespace lockstep::trainer
