#include "eager/recompute.h"

#include <algorithm>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "core/memory/chain.h"
#include "ops/autodiff/graph.h"
#include "ops/core/runtime.h"
#include "ops/core/storage.h"
#include "ops/scopes.h"

namespace lockstep::eager {
namespace {

struct Recipe;

// An output of a recipe, seen as `type`, or else a tensor from outside the block.
struct Ingredient {
  Tensor Get() const;

  std::shared_ptr<Recipe> recipe;
  size_t output = 0;
  TensorType type;
  SavedTensor held;
};

// It keeps its outputs for as long as a node, or a recipe that has not run, still refers to it.
struct Recipe {
  ~Recipe() { FreeChain(std::move(inputs), &Ingredient::recipe); }

  const OpDef* op = nullptr;
  Attrs attrs;
  std::string module;
  std::vector<Ingredient> inputs;
  Tensors outputs;  // Empty until it has run.
};

bool IsPending(const Ingredient& ingredient) {
  return ingredient.recipe && ingredient.recipe->outputs.empty();
}

Tensor Ingredient::Get() const {
  if (!recipe) return held.Get();
  std::vector<Recipe*> stack;
  if (IsPending(*this)) stack.push_back(recipe.get());
  while (!stack.empty()) {
    Recipe& next = *stack.back();
    if (const auto first = std::ranges::find_if(next.inputs, IsPending);
        first != next.inputs.end()) {
      stack.push_back(first->recipe.get());
      continue;
    }
    Tensors inputs;
    for (const Ingredient& input : next.inputs) inputs.push_back(input.Get());
    const ModuleScope module(next.module);
    next.outputs = ApplyAll(*next.op, inputs, next.attrs);
    next.inputs.clear();
    stack.pop_back();
  }
  return ViewOf(recipe->outputs[output], type);
}

// What a running block has computed. The weak key keeps a freed storage apart from later ones.
using Block = std::map<std::weak_ptr<Storage>, Ingredient, std::owner_less<>>;

// The outermost first. Each has its own recipe for an op, so that running an outer block's recipes
// does not make an inner block's values stay.
thread_local std::vector<Block> running;

// From the innermost of the first `depth` blocks that computed it.
std::optional<Ingredient> Find(const Tensor& tensor, size_t depth) {
  if (depth == 0 || !tensor.defined() || StorageOf(tensor).version != 0) return std::nullopt;
  const auto found = running[depth - 1].find(tensor.impl().storage);
  if (found == running[depth - 1].end()) return Find(tensor, depth - 1);
  return Ingredient{found->second.recipe, found->second.output, tensor.type()};
}

}  // namespace

Tensors RunRecomputed(const BlockFunction& block, const Tensors& inputs) {
  running.emplace_back();
  const absl::Cleanup leave = [] { running.pop_back(); };
  return block(inputs);
}

void RecordRecipe(const OpDef& op, const Tensors& inputs, const Attrs& attrs,
                  const Tensors& outputs) {
  for (size_t depth = 1; depth <= running.size() && op.IsPure(); ++depth) {
    const auto recipe = std::make_shared<Recipe>();
    recipe->op = &op;
    recipe->attrs = attrs;
    recipe->module = Context().module;
    for (const Tensor& input : inputs) {
      const std::optional<Ingredient> found = Find(input, depth);
      recipe->inputs.push_back(found ? *found : Ingredient{.held = SavedTensor(input)});
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      running[depth - 1][outputs[i].impl().storage] = {recipe, i};
    }
  }
}

std::function<Tensor()> RecipeFor(const Tensor& tensor) {
  std::optional<Ingredient> found = Find(tensor, running.size());
  if (!found) return nullptr;
  return [ingredient = *std::move(found)] { return ingredient.Get(); };
}

}  // namespace lockstep::eager
