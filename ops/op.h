// The record that defines an op, and Apply, through which every op goes.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "kernels/backend.h"
#include "ops/attrs.h"
#include "ops/tensor.h"

namespace lockstep {

using Types = std::vector<TensorType>;

// The types of an op's inputs. An absent one is null.
struct Operands {
  std::vector<const TensorType*> types;

  size_t size() const { return types.size(); }
  bool has(size_t i) const { return types[i] != nullptr; }
  const TensorType& operator[](size_t i) const { return *types[i]; }
};

// Everything that a kernel gets. Lengths in `attrs` are numbers.
struct Call {
  const kernels::Backend& backend;
  std::span<const kernels::Array> in;
  std::span<const kernels::Array> out;
  const Attrs& attrs;
};

// What mixed precision does with an op's float inputs.
enum class AmpClass : uint8_t {
  kFollow,       // Promotes them to the widest.
  kArithmetic,   // The same, but an f32 scalar promotes nothing.
  kLow,          // Casts them to 16 bits.
  kFull,         // Casts them to fp32.
  kKeep,         // Leaves them: the op takes any mixture.
  kKeepWeights,  // The same, and even under O2 it reads weights in fp32.
};

template <typename... Index>
constexpr uint32_t Inputs(Index... index) {
  return ((1U << index) | ...);
}

struct OpDef {
  static constexpr int kVariadic = -1;

  std::string_view name;
  int inputs = 0;
  int period = 1;  // Variadic inputs come in groups of so many, and the masks below describe one.
  uint32_t optional = 0;       // The inputs that may be absent.
  uint32_t writes = 0;         // The inputs that it changes in place.
  uint32_t elementwise = 0;    // Inputs of one size, which it can take a piece at a time.
  uint32_t overwritable = 0;   // Inputs whose memory may hold its one output, if of the same type.
  bool has_effects = false;    // Beyond its outputs and writes, so it is never dropped or moved.
  bool gives_scratch = false;  // Other ops may write its result.
  AmpClass amp = AmpClass::kFollow;

  // The output types. Throws on misuse, saying only what is wrong: the caller adds the rest. It
  // runs on named lengths when tracing, and again once they are known.
  std::function<Types(const Operands& in, const Attrs& attrs)> infer;

  // Null for a view, whose one output shares the first input's memory, from ViewStart on.
  std::function<void(const Call& call)> kernel;

  // May be null, and read no data. The floating-point operations that the result needs, and the
  // bytes that this rank sends, for the profile and the planner.
  double (*flops)(const Call& call) = nullptr;
  double (*sends)(const Call& call) = nullptr;

  bool Writes(size_t input) const { return Has(writes, input); }
  bool IsElementwiseIn(size_t input) const { return Has(elementwise, input); }
  bool Has(uint32_t mask, size_t input) const {
    return (mask >> (inputs == kVariadic ? input % period : input) & 1) != 0;
  }
  bool IsPure() const { return writes == 0 && !has_effects; }
};

// In elements.
inline int64_t ViewStart(const Attrs& attrs) {
  return attrs.Find("start") ? attrs.Int("start") : 0;
}

// For a constant at namespace scope. Names are unique.
[[gnu::no_dangling]] const OpDef& DefineOp(OpDef op);

const OpDef& FindOp(std::string_view name);
std::vector<const OpDef*> AllOps();

// Runs the op now, or appends it to the program being traced.
Tensors ApplyAll(const OpDef& op, const Tensors& inputs, const Attrs& attrs = {});

// For an op with one output.
inline Tensor Apply(const OpDef& op, const Tensors& inputs, const Attrs& attrs = {}) {
  return ApplyAll(op, inputs, attrs)[0];
}

// How a runtime calls an op's kernel, so that the timeline and the profile see it.
void RunKernel(const OpDef& op, const Call& call, std::string_view module);

// Checks the count of inputs, then calls the op's rule.
Types InferTypes(const OpDef& op, const Operands& in, const Attrs& attrs);

// Throws `cause` again, after the op's name, its input types and the module path.
[[noreturn]] void FailInOp(const OpDef& op, const Operands& in, std::string_view module,
                           const Error& cause);

}  // namespace lockstep
