// The two halves of Compile, for those who store or study the program in between.
#pragma once

#include "static/compile.h"
#include "static/exec/executor.h"
#include "static/passes/passes.h"
#include "static/tracer.h"

namespace lockstep::ir {

// Traces, and runs the passes. Throws Error.
Traced Lower(const TensorFunction& function, const InputTypes& inputs,
             const CompileOptions& options);

// Names the tensors that are neither weights nor an optimizer's after their contents, so that
// several programs can share one store.
void NameConstants(Traced& traced);

// For a program that writes no state: fixes its weights, and folds what follows from them alone.
// With `packs`, it also lays out weights for the CPU's GEMM. Only the state in use remains.
void Freeze(Traced& traced, bool packs, const CompileOptions& options = {},
            const WeightBits& quantized = {});

// Removes the inputs that nothing reads, unless one of them gives a length that is used.
void DropNeedlessInputs(StaticProgram& program);

class Linker {
 public:
  static CompiledFunction Link(Traced traced, PipelineSchedule schedule);

  // Null for a pipeline.
  static Executor* ExecutorOf(const CompiledFunction& function);
};

}  // namespace lockstep::ir
