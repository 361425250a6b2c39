// LoRA: freezes a model, and trains a product of two thin matrices beside some linear layers.
//
//   nn::AddLora(model, {.rank = 8, .targets = {"up", "down"}});
//   nn::AdamW optimizer(model.TrainableParameters());
//
// It follows PEFT. A layer computes W x + scale * B A dropout(x), and gains the parameters
// "lora_A.weight", [rank, in], and "lora_B.weight", [out, rank]. B starts at zero, so the model
// starts unchanged.
#pragma once

#include <string>
#include <vector>

#include "nn/module.h"

namespace lockstep::nn {

// In place of LoraOptions::targets' names: every Linear but those with LinearOptions::is_output.
inline constexpr char kAllLinear[] = "all-linear";

struct LoraOptions {
  int64_t rank = 16;
  double alpha = 32;  // The scale is alpha / rank.
  double dropout = 0.05;
  bool rank_stabilized = false;  // The scale is then alpha / sqrt(rank), as in rsLoRA.

  // A name stands for each module whose path is that, or ends in a dot and that. If empty: the
  // queries and values of attention, by the names that Transformers gives them.
  std::vector<std::string> targets;

  // Modules that stay trainable, and get no adapter.
  std::vector<std::string> train_whole;
};

// Call it once: after loading the model's weights, and before Parallelize or making an optimizer.
// It throws, and changes nothing, if a name matches no module or a target is not a Linear.
void AddLora(const Module& model, const LoraOptions& options = {});

// While they are off, the layers compute as if they had no adapters. Like SetTraining, it does not
// change a function that is already traced.
void SetLoraEnabled(const Module& model, bool enabled);

}  // namespace lockstep::nn
