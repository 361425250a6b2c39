// Gradients of the ops of tensor parallelism.
#include "ops/autodiff/rule.h"
#include "ops/placement/redistribute.h"

namespace lockstep {
namespace {

const bool kTensorParallelRules = DefineGradients({
    {"copy_to_tensor_ranks",
     {},
     [](const Backprop& b) -> Tensors { return {SumOverTensorRanks(b.dy())}; }},
    {"sum_over_tensor_ranks", {}, [](const Backprop& b) -> Tensors { return {b.dy()}; }},
    {"sharded_cross_entropy",
     {Inputs(0, 1, 3)},
     [](const Backprop& b) {
       return ApplyAll(FindOp("cross_entropy_grad"), {b.dy(), b.input(0), b.input(1), b.input(3)});
     }},
});

}  // namespace
}  // namespace lockstep
