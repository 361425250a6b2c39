#include "static/ir/upgraders.h"

#include <algorithm>

#include "ops/math/attention.h"
#include "ops/placement/leaves.h"

namespace lockstep::ir {
namespace {

struct Upgrader {
  int version;  // It applies to programs that are older than this.
  std::string_view old_name;
  std::string_view new_name;  // If empty, the row is about an attribute of any op.
  void (*edit)(Instruction& instruction) = nullptr;  // For inputs or attributes that changed.
  std::string_view attribute;  // If set, only an instruction that has it needs the version.

  bool IsNeededBy(const Instruction& instruction) const {
    return (new_name.empty() || new_name == instruction.op->name) &&
           (attribute.empty() || instruction.attrs.Find(attribute) != nullptr);
  }
};

// In the order of the versions. Rows are added, and never changed.
constexpr Upgrader kUpgraders[] = {
    {2, "spread", "copy_to_tensor_ranks"},
    {2, "joined_cross_entropy", "sharded_cross_entropy"},
    {2, "attention", "attention", nullptr, "window"},
    {2, "attention_grad", "attention_grad", nullptr, "window"},
    {2, "decode", "decode"},
    {2, "encoded_linear", "encoded_linear"},
    {2, "unpadded_attention", "unpadded_attention"},
    {2, "unpadded_attention_grad", "unpadded_attention_grad"},
    {2, "unpadded_dropout", "unpadded_dropout"},
    {2, "linear_part", "linear_part"},
    {2, "linear_part_grad", "linear_part_grad"},
    {2, "gated", "gated"},
    {2, "gated_grad", "gated_grad"},
    {2, "rotary", "rotary"},
    {2, "residual_add", "residual_add"},
    {2, "norm_grad", "norm_grad"},
    {2, "linears", "linears"},
    {2, "cached_attention", "cached_attention"},
    {2, "block_linears", "block_linears"},
    {2, "block_embedding", "block_embedding"},
    {2, "packed_linear", "packed_linear", nullptr, "first"},
    {2, "accumulate_product", "accumulate_product", nullptr, "first_row"},
    {2, "head_norm_weight_grad", "head_norm_weight_grad"},
    {2, "", "", nullptr, kLeaves},
    {2, "", "", nullptr, kConvertsTo},
    {2, "", "", nullptr, kJointAttention},
};

}  // namespace

int NewestFormatVersion() { return std::end(kUpgraders)[-1].version; }

int FormatVersionOf(const StaticProgram& program) {
  int version = 1;
  for (const Instruction& instruction : program.instructions) {
    for (const Upgrader& upgrader : kUpgraders) {
      if (upgrader.IsNeededBy(instruction)) version = std::max(version, upgrader.version);
    }
  }
  return version;
}

void Upgrade(int format_version, std::string_view name, Instruction& instruction) {
  for (const Upgrader& upgrader : kUpgraders) {
    if (format_version >= upgrader.version || name != upgrader.old_name) continue;
    name = upgrader.new_name;
    if (upgrader.edit != nullptr) upgrader.edit(instruction);
  }
  instruction.op = &FindOp(name);
  instruction.op->Complete(instruction.inputs, kAbsent, instruction.attrs);
}

}  // namespace lockstep::ir
