// One block of a stack: self-attention, any cross-attention, and the MLP.
#pragma once

#include <optional>

#include "models/transformer/attention.h"
#include "models/transformer/experts.h"
#include "models/transformer/mlp.h"
#include "models/transformer/sequence.h"

namespace lockstep::models {

// `Body` with its norms and dropout, added to the residual stream.
template <typename Body>
class Sublayer : public nn::Module {
 public:
  template <typename... Arguments>
  explicit Sublayer(const LayerMaker& maker, Arguments... arguments)
      : Module(maker.place()),
        norm_first_(maker.spec().norm_first),
        scale_(maker.spec().branch_scale),
        norm_(maker.Norm(Layer::kNorm)),
        body_(maker, arguments...),
        output_norm_(maker.Norm(Layer::kOutputNorm)),
        dropout_(maker.Dropout(Layer::kDropout, maker.spec().dropout)) {}

  template <typename... Arguments>
  Tensor operator()(const Tensor& x, Arguments&... arguments) const {
    const ModuleScope scope = Enter();
    const auto body = [&](Tensor own) {
      const SublayerInput input(std::move(own));
      return input.OwnRun(body_(input, arguments...));
    };
    if (norm_first_) return x + Scaled(dropout_(output_norm_(body(norm_(x)))));
    return norm_(Scaled(dropout_(body(x))) + x);
  }

 private:
  Tensor Scaled(const Tensor& branch) const { return scale_ ? branch * *scale_ : branch; }

  bool norm_first_;
  std::optional<double> scale_;
  LayerFunction norm_;
  Body body_;
  LayerFunction output_norm_;
  LayerFunction dropout_;
};

class TransformerBlock {
 public:
  TransformerBlock(const LayerMaker& maker, const StackSpec& stack, int64_t index)
      : attention_(maker.Within(AttentionOf(stack, index)), index),
        mlp_(MakeMlp(maker, stack, index)) {
    if (stack.cross_attention)
      cross_attention_.emplace(maker.Within(*stack.cross_attention), index);
  }

  // With `only_firsts`, the rows have no padding, and it gives their first tokens, [batch, 1,
  // width].
  Tensor operator()(Tensor x, const AttentionContext& self, const AttentionContext& cross,
                    KvCache& cache, bool only_firsts) const {
    x = attention_(x, self, cache);
    if (cross_attention_) x = (*cross_attention_)(x, cross, cache);
    if (!only_firsts) return mlp_(x);
    x = GatherRuns(x, Context().token_runs);
    const UnpaddedScope padded({});
    return mlp_(Unsqueeze(TokensAt(x, self.query_rows.starts), 1));
  }

 private:
  static ModuleSpec AttentionOf(const StackSpec& stack, int64_t index) {
    ModuleSpec attention = stack.attention;
    if (index == 0 && stack.first_block_lacks_norm)
      std::erase_if(attention.layers, [](const auto& one) { return one.first == Layer::kNorm; });
    return attention;
  }

  static LayerFunction MakeMlp(const LayerMaker& maker, const StackSpec& stack, int64_t index) {
    const std::optional<ExpertsSpec>& experts = maker.spec().experts;
    if (experts && experts->blocks[index]) return Sublayer<Experts>(maker.Within(experts->module));
    return Sublayer<Mlp>(maker.Within(stack.mlp));
  }

  Sublayer<MultiHeadAttention> attention_;
  LayerFunction mlp_;
  std::optional<Sublayer<MultiHeadAttention>> cross_attention_;
};

}  // namespace lockstep::models
