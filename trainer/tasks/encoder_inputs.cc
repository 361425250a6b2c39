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

Example ReadTexts(const TaskContext& context, const Row& row, int64_t& truncated) {
  if (std::optional<Example> example = ReadTokenizedRow(context, row, false)) {
    truncated += Truncate(context, *example, false);
    return *std::move(example);
  }
  const std::string& pair = context.flags.text_pair_column;
  const std::string text = row.Text(context.flags.text_column);
  return EncodeText(context, text, pair.empty() ? std::nullopt : std::optional(row.Text(pair)),
                    truncated);
}

BatchRows AddEncoderInputs(const TaskContext& context, const std::vector<Example>& examples,
                           bool padded, Batch& batch) {
  std::vector<Ids> ids;
  std::vector<Ids> type_ids;
  for (const Example& example : examples) {
    ids.push_back(example.ids);
    type_ids.push_back(example.type_ids);
  }
  BatchRows rows(batch, ids, padded);
  rows.AddMask();
  if (!padded && context.limits.placeless >= 0)
    rows.Add("position_ids", context.limits.PositionsOf(ids), 0);
  if (context.limits.token_types > 0) rows.Add("token_type_ids", type_ids, 0);
  return rows;
}

}  // namespace lockstep::trainer
