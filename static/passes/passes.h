// The passes over a program, in the order in which they run. Each has a file of its own.
#pragma once

#include "static/ir/program.h"

namespace lockstep::ir {

// Frees the values of marked regions after the forward pass, and computes them again for backward.
// Clones what the backward role needs of each region, just before it is needed, and clears the
// marks. A value that the forward role uses outside its region stays.
void RecomputeRegions(StaticProgram& program);

// Removes the instructions that neither have an effect nor lead to an output.
void RemoveDeadCode(StaticProgram& program);

// Under sequence parallelism, has a sum over the tensor ranks give only the rank's run of the
// tokens, if nothing but casts lies between it and the op that takes that run. It then sends half.
void ScatterSums(StaticProgram& program);
bool TakesRunOfTensorRanks(const Instruction& one);

// Saves passes over memory, and keeps every rounding. Equal casts and scalars become one, and a
// cast moves into the op that gives its input or those that read its result. Dropout, the sum with
// the residual stream and the norm become one op, and so do a norm's gradients and the sum, the
// cast and the dropout that follow them. Attention takes a joint projection without its split.
void FuseNeighbours(StaticProgram& program);

// Turns a program that updates after one batch into one that updates after several micro-batches.
// The optimize role then runs once a step, and gradient sums widen to hold all the terms.
void MergeGradients(int64_t micro_batches, StaticProgram& program);

// Marks each product that is the first term of its gradient sum, so that a GPU can write it there.
// A step must have one micro-batch.
void MarkFreshSums(StaticProgram& program);

struct PipelinePlace {
  int rank;
  int ranks;
  int stages;
  bool defers_weight_gradients;
};

// Turns the program of a whole pipeline into that of one rank.
// Keeps the rank's stages and the optimize part. A value goes once to each other rank that reads
// it, straight from the stage that computes it. All ranks get the outputs, in a stage after the
// last.
//
// Every rank makes its sends and receives from the same program, so each has its partner.
void KeepStages(const PipelinePlace& place, StaticProgram& program);

// Keeps a 16-bit copy of each weight as state, in place of the casts in forward and recompute.
// Removes cast_weight, and has the weight's update write the copy too. A weight that some other op
// writes keeps its casts.
void KeepWeightCopies(StaticProgram& program);

// Makes one op of up to three 16-bit or quantized linear layers on one input, such as the query,
// the key and the value, so that the input is packed once. Their weights must be state.
void JoinProducts(StaticProgram& program);

// Sums gradients over the mesh's data axis.
// Through ZeRO stage 1, a bucket of sums is sent once a step, as soon as the last micro-batch has
// filled it. From stage 2 on, each micro-batch's gradients go to the owners of their shards.
void InsertGradientCollectives(StaticProgram& program);

// From ZeRO stage 1 on, has the gradient norm and the updates work on the rank's shards.
// After the updates, the ranks exchange the parts that each wrote of whole weights and copies.
void ShardUpdates(StaticProgram& program);

// Gathers split weights for the instructions that read them, a block ahead of their use.
// A block is gathered again each time the program comes back to it, so the memory plan frees it in
// between.
void GatherSplitWeights(StaticProgram& program);

// Streams offloaded state through the update, a piece at a time.
// Each update of such state becomes, for each piece: fetch, update and store.
void StreamOffloadedState(StaticProgram& program);

struct WeightBits {
  int64_t bits = 0;  // 8 or 4. Zero leaves the weights alone.
  int64_t vocabulary =
      0;  // The token table and the output layer have so many rows, and keep 8 bits.
};

// Has f32 linear layers and the token table read their weights in blocks. This is the one pass that
// changes results. The op that rounds a weight is left for FoldConstants.
void QuantizeWeights(const WeightBits& how, StaticProgram& program);

// Has each f32 linear layer read its weight in the order in which the GEMM uses it. The copy that
// lays it out is left for FoldConstants.
void PackWeights(StaticProgram& program);

// Replaces each value that follows from state alone by new state. The program must write none.
// Adds the new tensors to `state`. Each is computed when it is first read, and has one name in all
// programs that compute it alike. A large value that comes from little, such as a broadcast, stays.
void FoldConstants(StaticProgram& program, TensorMap& state);

// Removes the results and the state that no instruction or output names. Inputs stay.
void DropUnusedValues(StaticProgram& program);

// Removes such inputs too.
void DropUnusedInputs(StaticProgram& program);

// The same, but it keeps the inputs with no elements, which are there for their lengths.
void DropUnusedData(StaticProgram& program);

}  // namespace lockstep::ir
