// The record that defines an op, and Apply, through which every op goes.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "kernels/backend.h"
#include "ops/core/attrs.h"
#include "ops/tensor.h"

namespace lockstep {

class ShardedCall;

using Types = std::vector<TensorType>;

// The types of an op's inputs. An absent one is null.
struct Operands {
  std::vector<const TensorType*> types;

  size_t size() const { return types.size(); }
  bool has(size_t i) const { return types[i] != nullptr; }
  const TensorType& operator[](size_t i) const { return *types[i]; }
};

Operands OperandsOf(const Tensors& inputs);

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

// For an op whose second input holds ids into its first.
struct IdLookup {
  int axis;             // Of the first input, whose length bounds the ids. It may be negative.
  bool may_be_ignored;  // An id may also be kIgnoreLabel.
};

// Stored programs name an op and list its inputs and attributes. So a signature grows only by
// optional inputs at its end, and by attributes with defaults. Any other change needs an upgrader
// (static/ir/upgraders.h).
struct OpDef {
  static constexpr int kVariadic = -1;

  std::string_view name;
  int inputs = 0;
  int period = 1;  // Variadic inputs come in groups of so many, and the masks below describe one.
  uint32_t optional = 0;  // The inputs that may be absent. Trailing ones may be left off.
  Attrs defaults;         // For the attributes that a caller or a stored program leaves out.

  // Traits, so that passes and planners need not know ops by name.
  uint32_t writes = 0;                // The inputs that it changes in place.
  bool writes_callers_input = false;  // Those are inputs of a program, and not its state.
  uint32_t elementwise = 0;           // Inputs of one size, which it can take a piece at a time.
  uint32_t overwritable = 0;   // Inputs whose memory may hold its first output, if of that type.
  bool has_effects = false;    // Beyond its outputs and writes, so it is never dropped or moved.
  bool gives_scratch = false;  // Other ops may write its result.
  bool streams_state = false;  // It moves a piece of offloaded state, and leaves the rest away.
  bool draws_dropout = false;  // It takes the attributes "rate" and "site": see CheckDropout.
  bool converts = false;       // Its kernel takes any mixture of float dtypes: see kConvertsTo.
  std::optional<IdLookup> looks_up;
  std::string_view
      packed_form;  // The op that does the same, for a weight in the CPU kernel's panels.
  AmpClass amp = AmpClass::kFollow;

  // The output types. Throws on misuse, saying only what is wrong: the caller adds the rest. It
  // runs on named lengths when tracing, and again once they are known.
  std::function<Types(const Operands& in, const Attrs& attrs)> infer;

  // Runs the op on inputs that tensor-parallel ranks shard, and places its outputs. An op without
  // this rule refuses such inputs. See ops/placement/sharded_call.h.
  Tensors (*placement)(ShardedCall& call) = nullptr;

  // Runs the op on an encoded weight as it is held (ops/state/encoded_weight.h). If this is null,
  // or gives an undefined tensor, the op gets a decoded copy.
  Tensor (*on_encoded)(const Tensors& inputs, const Attrs& attrs) = nullptr;

  // Null for a view, whose one output shares the first input's memory, from ViewStart on.
  std::function<void(const Call& call)> kernel;

  // May be null, and read no data. The floating-point operations that the result needs, and the
  // bytes that this rank sends, for the profile and the planner.
  double (*flops)(const Call& call) = nullptr;
  double (*sends)(const Call& call) = nullptr;

  // Likewise, the bytes of the buffers that it holds for its transfers.
  int64_t (*stages)(const Call& call) = nullptr;

  bool Writes(size_t input) const { return Has(writes, input); }
  bool IsElementwiseIn(size_t input) const { return Has(elementwise, input); }
  bool Has(uint32_t mask, size_t input) const {
    return (mask >> (inputs == kVariadic ? input % period : input) & 1) != 0;
  }
  bool IsPure() const { return writes == 0 && !has_effects; }
  bool IsView() const { return kernel == nullptr; }

  // Adds the trailing inputs that were left off, as `absent`, and the default attributes.
  template <typename Input>
  void Complete(std::vector<Input>& given, const Input& absent, Attrs& attrs) const {
    if (std::ssize(given) < inputs) given.resize(inputs, absent);
    for (const auto& [key, value] : defaults.entries()) {
      if (attrs.Find(key) == nullptr) attrs.Set(key, value);
    }
  }
};

// An attribute for an op that `converts`. The op then acts as if its float inputs were f32, and
// rounds its first output to this dtype.
inline constexpr char kConvertsTo[] = "converts_to";

// In elements.
inline int64_t ViewStart(const Attrs& attrs) {
  return attrs.Find("start") ? attrs.Int("start") : 0;
}

// For a constant at namespace scope. Names are unique.
[[gnu::no_dangling]] const OpDef& DefineOp(OpDef op);

// Defines a copy of `op` that takes `more` inputs at its end.
[[gnu::no_dangling]] const OpDef& DefineVariant(OpDef op, std::string_view name, int more);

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
