// The tape: the graph of differentiable ops, which both runtimes record and one walk reads.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ops/core/op.h"

namespace lockstep {

struct Node;
struct Parameter;
struct TokenRuns;

// One output of a node. An edge with no node takes no gradient.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

// A value that backward needs, with no link to the graph.
class SavedTensor {
 public:
  SavedTensor() = default;
  explicit SavedTensor(const Tensor& tensor);

  // Computes it again if it came from a recomputed block. Throws if memory that it needs has been
  // written since.
  const Tensor& Get() const;

 private:
  mutable Tensor tensor_;
  int64_t version_ = 0;
  mutable std::function<Tensor()> deferred_;
};

// A leaf's gradient, or what it is made of, so that it can join a sum without ever existing whole.
struct Addend {
  enum Form : uint8_t {
    kWhole,       // The one operand.
    kProduct,     // The first operand's transpose times the second. Last axes are the columns.
    kRows,        // The first operand's rows, at the rows of a table that the second's ids name.
    kRunProduct,  // As kProduct, of the rows between the two ends that a third operand holds.
    kLent,  // It has one undefined operand. The rule borrows the sum, and adds to it by itself.
  };

  Form form;
  Tensors operands;

  // It may come in parts, one right after the other, which together cover the leaf once. Rows of a
  // table may not.
  struct Part {
    int64_t first_row;
    bool is_last;
  };
  std::optional<Part> part;

  int64_t runs = 0;  // For kRunProduct: how many such runs the rows have.

  // For kLent. It gets the inputs and the attributes that `accumulate_gradient` would.
  std::function<void(const Tensors& inputs, const Attrs& attrs)> borrow;
};

// Offers the walk an input's gradient as an Addend, so that it need never exist whole. False if the
// walk wants it as a tensor after all.
using AddDirectly = absl::FunctionRef<bool(int input, const Addend& addend)>;

struct Node {
  using Hook = std::function<Tensor(const Tensor&)>;

  // Takes a gradient for each output, undefined where there is none, and gives one for each input.
  using Rule = std::function<Tensors(const Node& node, const Tensors& gradients, AddDirectly add)>;

  Node();
  ~Node();

  bool is_leaf() const { return inputs.empty(); }

  int64_t sequence;  // Later nodes have higher numbers. The walk goes down them.
  std::string name;  // Of the op, or of a leaf's tensor.
  std::string module;
  int stage = 0;
  std::shared_ptr<const TokenRuns> token_runs;
  std::vector<Edge> inputs;
  Types input_types;
  Types output_types;
  Rule rule;  // Null once a walk has used it.
  std::vector<SavedTensor> saved;

  // A view or cast of a leaf. Gradients go through it one by one, in fp32, and are not summed.
  bool forwards_to_leaf = false;
  bool passes_each = false;  // See GradientRule.

  std::vector<std::pair<int, Hook>> hooks;  // With the output that each is on.
  std::shared_ptr<Parameter> parameter;     // Of a leaf: what its gradient is for.
  bool outdated = false;  // Of a leaf: its weight has since been cut among the tensor ranks.
};

Edge EdgeOf(const Tensor& tensor);

// True if gradients are enabled and one of `inputs` requires one.
bool NeedsNode(const Tensors& inputs);

// A node that takes gradients from the float `outputs` to `inputs`. The caller sets its rule.
std::shared_ptr<Node> Connect(std::string_view name, const Tensors& inputs, const Tensors& outputs);

// What a runtime calls after each op.
void RecordOp(const OpDef& op, const Tensors& inputs, const Attrs& attrs, const Tensors& outputs);

// What a runtime calls before an op that writes in place.
void CheckWrites(const OpDef& op, const Tensors& inputs);

}  // namespace lockstep
