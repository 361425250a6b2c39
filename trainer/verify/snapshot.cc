#include "trainer/verify/snapshot.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"
#include "core/text.h"

namespace lockstep::trainer {
namespace {

std::string Row(std::string_view label, std::string_view text) {
  return absl::StrFormat("  %-10s %s\n", label, Printable(text));
}

// The layout's tensors that differ, in the model's order.
std::vector<TensorHash> Differing(const std::vector<TensorHash>& layout,
                                  const std::vector<TensorHash>& reference) {
  Require(std::ranges::equal(layout, reference, {}, &TensorHash::name, &TensorHash::name),
          "the model has other weights when it is built again, so the runs cannot be compared");
  std::vector<TensorHash> found;
  for (size_t i = 0; i < layout.size(); ++i) {
    if (layout[i].hash != reference[i].hash || !layout[i].copies_agree) found.push_back(layout[i]);
  }
  return found;
}

std::string NumberRow(std::string_view label, double layout, double reference) {
  if (std::bit_cast<uint64_t>(layout) == std::bit_cast<uint64_t>(reference) ||
      (std::isnan(layout) && std::isnan(reference)))
    return "";
  return Row(label, absl::StrCat(ShortestDigits(layout), ", and in the reference ",
                                 ShortestDigits(reference)));
}

std::string TensorsRow(std::string_view label, const std::vector<TensorHash>& layout,
                       const std::vector<TensorHash>& reference) {
  const std::vector<TensorHash> found = Differing(layout, reference);
  if (found.empty()) return "";
  return Row(label,
             absl::StrCat(found.size(), " of ", layout.size(), " differ, first '", found[0].name,
                          "'", found[0].copies_agree ? "" : ", on which the ranks disagree"));
}

// Empty if the runs agree.
std::string DifferingRows(const Snapshot& layout, const Snapshot& reference) {
  std::string rows;
  if (layout.result && reference.result) {
    rows = NumberRow("loss", layout.result->loss, reference.result->loss) +
           NumberRow("grad_norm", layout.result->grad_norm, reference.result->grad_norm);
  }
  return rows + TensorsRow("weights", layout.weights, reference.weights) +
         TensorsRow("optimizer", layout.optimizer, reference.optimizer);
}

std::string ModuleText(const std::string& path) {
  return path.empty() ? "none: the top of the model, or the loss" : "'" + path + "'";
}

std::string_view EvidenceText(FaultyCall::Evidence evidence) {
  switch (evidence) {
    case FaultyCall::kSameInputs:
      return "the op gave different results for the same inputs";
    case FaultyCall::kOtherCall:
      return "the op's inputs are right, but the reference does not call it so";
    case FaultyCall::kOtherInput:
      return "the op read a value that differs and is no op's result, such as a constant";
    case FaultyCall::kFromOtherRank:
      return "the op read a value that differs, from another rank";
  }
  return "";
}

std::string FaultRows(const FaultyCall& fault) {
  const KernelCall& call = fault.call;
  return Row("module", ModuleText(call.module)) +
         Row("tensor",
             absl::StrCat("the ", call.result, " result of ", call.op, ", in the ",
                          call.backward ? "backward" : "forward", " pass on rank ", fault.rank)) +
         Row("cause", EvidenceText(fault.evidence));
}

// With no op to blame, there is only the first weight to go by.
std::string WeightRows(const Snapshot& layout, const Snapshot& reference) {
  const std::vector<TensorHash> weights = Differing(layout.weights, reference.weights);
  std::string rows;
  if (!weights.empty()) {
    const std::string& name = weights[0].name;
    const size_t dot = name.rfind('.');
    rows = Row("module", ModuleText(name.substr(0, dot == std::string::npos ? 0 : dot))) +
           Row("tensor", "'" + name + "'");
  }
  if (!layout.result) return rows + Row("cause", "the runs do not begin with the same weights");
  if (!CopiesAgree(layout)) {
    return rows + Row("cause",
                      "the ranks' copies have drifted apart, and no op shows why; the fault may "
                      "lie in another module");
  }
  return rows + Row("cause",
                    "no op of the forward or backward pass differs from the reference's; look at "
                    "the sums of gradients and the update");
}

}  // namespace

bool CopiesAgree(const Snapshot& snapshot) {
  return std::ranges::all_of(snapshot.weights, &TensorHash::copies_agree) &&
         std::ranges::all_of(snapshot.optimizer, &TensorHash::copies_agree);
}

bool Agree(const Snapshot& layout, const Snapshot& reference) {
  return DifferingRows(layout, reference).empty();
}

std::string DescribeAgreement(const Snapshot& snapshot) {
  if (!snapshot.result) return "";
  return absl::StrCat("step ", snapshot.step, "  same  loss ", snapshot.result->loss,
                      "  weights_hash ", JointHash(snapshot.weights),
                      snapshot.result->skipped ? "  (skipped, so no update was compared)\n" : "\n");
}

std::string DescribeDifference(const Snapshot& layout, const Snapshot& reference,
                               const std::optional<FaultyCall>& fault) {
  return absl::StrCat("step ", layout.step, "  DIFFERS\n",
                      fault ? FaultRows(*fault) : WeightRows(layout, reference),
                      DifferingRows(layout, reference));
}

std::string DescribeDifferenceOfDegrees(const Snapshot& layout, const Snapshot& reference,
                                        const std::string& kind) {
  return absl::StrCat(
      "step ", layout.step, "  DIFFERS\n",
      Row("cause",
          "the " + kind + " degree alone, since an eager run at that degree agrees with the job"),
      DifferingRows(layout, reference),
      "A model of your own differs by rounding if it sums along a sharded axis outside a linear "
      "layer, "
      "or multiplies a sharded value by a whole weight. Larger differences come from code that "
      "depends on "
      "the rank, or on the length of its part.\n");
}

}  // namespace lockstep::trainer
