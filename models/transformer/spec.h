// The description from which every built-in model is made: its sizes, and the names of its layers.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "models/transformer/config.h"
#include "models/transformer/rotary.h"
#include "ops/ops.h"

namespace lockstep::models {

// What a layer does in its module.
enum class Layer : uint8_t {
  kTokens,  // The token table, which the stacks share.

  // In a stack, around its blocks.
  kPositions,     // A learned table of absolute positions.
  kTokenTypes,    // A table that tells the texts of a pair apart.
  kTaskTypes,     // ERNIE's table of tasks, of which the first row is used.
  kRelativeBias,  // T5's table of biases on attention scores.
  kInputNorm,
  kInputDropout,
  kFinalNorm,
  kFinalDropout,

  // In attention and in the MLP. A head may have a norm and dropout too.
  kNorm,
  kOutput,      // The projection back to the residual stream.
  kOutputNorm,  // A second norm, of that projection's result. It needs `norm_first`.
  kDropout,     // Of that result.

  // In attention.
  kAttention,  // Attention's own path, if it is not that of the module. The path keys its dropout.
  kQuery,
  kKey,
  kValue,
  kQueryKeyValue,  // One projection in place of those three. It needs key_heads == heads.
  kQueryNorm,      // These two are over each head, before it is rotated.
  kKeyNorm,

  // In the MLP, which computes output(activation(up)), or output(activation(gate) * up).
  kGate,
  kUp,
  kGateAndUp,  // One projection in place of those two.
  kHiddenDropout,
  kExperts,  // The module of a router and its experts. The layers above are then the shared ones.

  // In a head.
  kTransform,   // A dense layer and the activation, before the vocabulary.
  kVocabulary,  // The output layer, which has weights only if they are not the token table's.
  kPooler,
  kClassifier,
};

struct ModuleSpec {
  std::string name;  // Under the parent. If empty, the layers are the parent's children.

  // These two apply to all of its linear layers.
  bool bias = true;
  WeightLayout layout = WeightLayout::kOutIn;

  std::vector<Layer> unbiased;  // These have no bias even where the others do.

  // The layers that it has, under Transformers' names, in the order of Module::Parameters. A path
  // keys initial values and dropout, so a change to a name changes what a seed gives.
  std::vector<std::pair<Layer, std::string>> layers;
};

// An encoder or a decoder.
struct StackSpec {
  int64_t depth;
  ModuleSpec module;
  std::string blocks;  // Block i is named this, a dot and i.

  // The modules of each block.
  ModuleSpec attention;
  std::optional<ModuleSpec> cross_attention;  // Attends to the encoder's output.
  ModuleSpec mlp;

  // For each block, the AttentionOptions::window of its self-attention. May be empty.
  std::vector<int64_t> windows;

  bool first_block_lacks_norm = false;  // Its attention reads kInputNorm's result as it is.
};

// Mixtures of experts, which stand in some blocks in place of the MLP.
struct ExpertsSpec {
  int64_t count;
  int64_t chosen;  // By each token.
  int64_t width;
  int64_t shared_width = 0;  // Of an MLP that every token passes too.

  // If set, a token's chosen probabilities are divided by their sum, or by this if it is more.
  std::optional<double> least_total = 0;

  double balancing = 0;      // The weight of the balancing loss in a language model's training.
  std::vector<bool> blocks;  // Whether each has them.
  ModuleSpec module;

  // The names of weights within Layer::kExperts.
  std::string router = "gate.weight";
  std::string choice_bias;  // If there is one, it joins the scores only to choose, and is frozen.
  std::array<std::string, 3> projections = {"gate_proj", "up_proj", "down_proj"};

  // A file may instead have each expert's gate and up projection in turn in one tensor, and all the
  // down projections in another.
  std::string stacked_inputs = "experts.gate_up_proj";
  std::string stacked_outputs = "experts.down_proj";
  bool saves_stacked = false;
};

// Which of a row's hidden states stand for the row.
enum class Pooling : uint8_t {
  kFirst,
  kLast,  // The last token that is not "pad_token_id".
  kMean,
};

// A head that computes classifier(dropout(norm(activation(pooler(input_dropout(x)))))), with those
// of the layers that its module lists.
struct ClassifierSpec {
  ModuleSpec module;
  double dropout = 0;
  Activation activation = Tanh;
  Pooling pooling = Pooling::kFirst;
};

enum class NormKind : uint8_t {
  kLayerNorm,
  kUnbiasedLayerNorm,
  kRmsNorm,
  kOffsetRmsNorm,  // It scales by one plus its weight, which starts at zero.
};

struct TransformerSpec {
  // How many tokens a row may have.
  int64_t MostTokens() const {
    if (rotary) return rotary->positions();
    return positions - (positions_follow_padding ? padding_token + 1 : 0);
  }

  int64_t vocabulary;
  int64_t width;
  int64_t mlp_width;
  int64_t heads;
  int64_t key_heads;
  int64_t head_width;

  // The lengths of the tables kPositions, kTokenTypes and kTaskTypes.
  int64_t positions = INT64_MAX;
  int64_t token_types = 0;
  int64_t task_types = 0;
  int64_t padding_token = -1;  // Its row of the token table takes no gradient from the input.

  // As in RoBERTa: the padding token's position is its id, and the other tokens count on from that.
  bool positions_follow_padding = false;

  std::optional<Rotary> rotary;
  std::optional<Rotary> window_rotary;  // If set, the blocks that have a window take this one.

  // For kRelativeBias. All distances from `relative_reach` on share the last bucket.
  int64_t relative_buckets = 0;
  int64_t relative_reach = 0;

  NormKind norm;
  double norm_epsilon;
  bool norm_first = true;  // If false, each norm follows the sum with the residual stream.

  Activation activation;
  bool mlp_output_avoids_fp16 = false;  // The MLP's last projection then runs in fp32.

  std::optional<double> attention_scale;  // The default is 1 / sqrt(head_width).
  bool scale_by_inverse_layer = false;    // Block i then divides `attention_scale` by i + 1.
  std::optional<double> token_scale;      // Multiplies what the token table gives a stack.
  std::optional<double> branch_scale;     // Multiplies what joins the residual stream.
  std::optional<double> output_scale;     // Multiplies the input of the language-model head.
  std::optional<double> logit_cap;        // That head then gives cap * tanh(logits / cap).

  double input_dropout = 0;
  double attention_dropout = 0;
  double dropout = 0;                    // The rate in all other places.
  std::optional<double> hidden_dropout;  // Of kHiddenDropout, if that has a rate of its own.

  // The standard deviation of a layer's initial weights. The `fan_in` of a table is `width`.
  std::function<double(Layer layer, int64_t fan_in)> deviation;

  std::string token_table;  // The name of kTokens.
  std::optional<StackSpec> encoder;
  std::optional<StackSpec> decoder;
  std::optional<ExpertsSpec> experts;

  // The modules of the heads. Only those that the family lists are read.
  ModuleSpec lm_head{.bias = false, .layers = {{Layer::kVocabulary, "lm_head"}}};
  std::string tied_bias = "bias";  // Its name in that module, if the output layer is the table.
  std::optional<Activation> lm_activation;  // After kTransform, if it is not `activation`.
  ClassifierSpec classifier;
  ClassifierSpec token_classifier;
  ClassifierSpec sentence_order;
};

// A TransformerSpec::deviation that is the same for all layers.
inline auto SameDeviation(double deviation) {
  return [deviation](Layer, int64_t) { return deviation; };
}

}  // namespace lockstep::models
