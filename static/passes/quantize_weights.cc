#include <ranges>
#include <set>

#include "static/passes/passes.h"
#include "static/passes/rewriter.h"

namespace lockstep::ir {
namespace {

class WeightQuantizer {
 public:
  WeightQuantizer(const WeightBits& how, StaticProgram& program)
      : how_(how), program_(program), rewriter_(program) {
    for (const Instruction& one : rewriter_.originals()) {
      if (IsTokenLookup(one)) wide_.insert(one.inputs[0]);
    }
    for (const Instruction& one : std::views::reverse(rewriter_.originals())) {
      if (!IsLargeProduct(one) || FeaturesOf(one) != how.vocabulary) continue;
      wide_.insert(one.inputs[1]);
      break;
    }
  }

  void Run() {
    for (Instruction instruction : rewriter_.originals()) {
      rewriter_.Follow(instruction);
      if (IsTokenLookup(instruction)) {
        ReplaceLookup(instruction);
      } else if (IsLargeProduct(instruction)) {
        ReplaceProduct(instruction);
      }
      program_.instructions.push_back(std::move(instruction));
    }
  }

 private:
  const Shape& ShapeOf(ValueId id) const { return program_.values[id].type.shape; }
  bool IsState(ValueId id) const { return program_.values[id].source == Source::kState; }

  // Thinner ones, such as a classifier's last layer or an adapter, would save next to nothing.
  bool IsLargeWeight(ValueId id) const {
    constexpr int64_t kLeastSide = 64;
    return IsState(id) && program_.values[id].type.dtype == DType::kF32 &&
           ShapeOf(id).size() == 2 && std::ranges::min(Evaluate(ShapeOf(id))) >= kLeastSide;
  }

  bool IsTokenLookup(const Instruction& one) const {
    return one.op->name == "embedding" && IsLargeWeight(one.inputs[0]) &&
           ShapeOf(one.inputs[0])[0] == how_.vocabulary;
  }

  bool IsLargeProduct(const Instruction& one) const {
    const auto is_f32 = [&](ValueId id) {
      return id == kAbsent || program_.values[id].type.dtype == DType::kF32;
    };
    return !one.op->packed_form.empty() && IsLargeWeight(one.inputs[1]) &&
           std::ranges::all_of(one.inputs, is_f32);
  }

  static bool IsPart(const Instruction& one) { return one.attrs.Find("first") != nullptr; }
  static bool IsOutIn(const Instruction& one) { return IsPart(one) || one.attrs.Flag("out_in"); }
  int64_t FeaturesOf(const Instruction& one) const {
    return ShapeOf(one.inputs[1])[IsOutIn(one) ? 0 : 1].value();
  }

  // Returns the bits.
  int64_t Quantize(ValueId& weight, bool out_in) {
    const int64_t bits = wide_.contains(weight) ? 8 : how_.bits;
    weight = Rewriter::IdOf(Apply(FindOp("quantize_blocks"), {rewriter_.TensorOf(weight)},
                                  {{"bits", bits}, {"out_in", out_in}}));
    return bits;
  }

  void ReplaceLookup(Instruction& lookup) {
    const Extents table = Evaluate(ShapeOf(lookup.inputs[0]));
    lookup.op = &FindOp("block_embedding");
    lookup.attrs = {
        {"rows", table[0]}, {"width", table[1]}, {"bits", Quantize(lookup.inputs[0], true)}};
  }

  void ReplaceProduct(Instruction& product) {
    const int64_t features = FeaturesOf(product);
    const int64_t bits = Quantize(product.inputs[1], IsOutIn(product));
    if (!IsPart(product)) product.attrs = {};
    product.attrs.Set("features", Shape{features});
    product.attrs.Set("bits", bits);
    product.op = &FindOp("block_linears");
    product.inputs.resize(product.op->inputs, kAbsent);
  }

  const WeightBits& how_;
  StaticProgram& program_;
  Rewriter rewriter_;
  std::set<ValueId> wide_;  // The weights that keep 8 bits.
};

}  // namespace

void QuantizeWeights(const WeightBits& how, StaticProgram& program) {
  WeightQuantizer(how, program).Run();
}

}  // namespace lockstep::ir
