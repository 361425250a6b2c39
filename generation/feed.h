// A function's input tensors, with names for the lengths that change from batch to batch.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ops/tensor.h"

namespace lockstep {

// The names of one stack's inputs and lengths.
struct StackNames {
  std::string prefix;   // Of the inputs, as in "decoder_input_ids".
  std::string tokens;   // The count of all rows' tokens.
  std::string longest;  // The length of the longest row.
};

inline StackNames FirstStack() { return {"", "tokens", "seq"}; }
inline StackNames SecondStack() { return {"decoder_", "target_tokens", "target"}; }

struct Feed {
  // `lengths` names the tensor's first axes. An empty name leaves its axis fixed.
  void Add(const std::string& name, const Tensor& tensor, const std::vector<std::string>& lengths);

  // Rows as i64 [`count`, `length`], padded on the right to `width`.
  void AddPadded(const std::string& name, const std::vector<std::vector<int32_t>>& rows,
                 int64_t width, int64_t padding, const std::string& length,
                 const std::string& count = "batch");

  // "input_ids" and "attention_mask", and with `type_ids`, "token_type_ids".
  void AddEncoderInputs(const std::vector<std::vector<int32_t>>& ids,
                        const std::vector<std::vector<int32_t>>* type_ids);

  // bool [batch, `length`], true within each row.
  void AddMask(const std::string& name, const std::vector<int64_t>& sizes, int64_t width,
               const std::string& length);

  // Rows as i64 [1, `tokens`], each filled up to its length.
  void AddEndToEnd(const std::string& name, const std::vector<std::vector<int32_t>>& rows,
                   const std::vector<int64_t>& lengths, int64_t filler, const std::string& tokens);

  // The inputs that tell a stack where such rows begin and end.
  void AddPlaces(const StackNames& names, const std::vector<int64_t>& lengths);

  TensorMap tensors;
  InputTypes types;
};

TensorType WithNamedLengths(TensorType type, const std::vector<std::string>& lengths);

// The longest row's length, and at least 1.
int64_t WidthOf(const std::vector<std::vector<int32_t>>& rows);

}  // namespace lockstep
