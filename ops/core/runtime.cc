#include "ops/core/runtime.h"

#include "ops/scopes.h"

namespace lockstep {
namespace {

Runtime* default_runtime = nullptr;

}  // namespace

ThreadContext& Context() {
  thread_local ThreadContext context;
  return context;
}

Runtime& CurrentRuntime() {
  Runtime* runtime = Context().runtime ? Context().runtime : default_runtime;
  Require(runtime != nullptr, "this program was linked without the eager runtime (//eager)");
  return *runtime;
}

void SetDefaultRuntime(Runtime* runtime) { default_runtime = runtime; }

NoGradScope::NoGradScope() : enabled_(Context().grad_enabled, false) {}

ModuleScope::ModuleScope(std::string path) : path_(Context().module, std::move(path)) {}

Tensors Recompute(const BlockFunction& block, const Tensors& inputs) {
  Require(block != nullptr, "Recompute needs a function");
  return Context().grad_enabled ? CurrentRuntime().Recompute(block, inputs) : block(inputs);
}

}  // namespace lockstep
