// How GEMM goes along the summed axis.
//
// A unit multiplies one *piece* of that axis at a time. The pieces of a *slice* have their part of
// B packed together. A product with leaves (kernels/backend.h) keeps a stack of sums: each leaf's
// goes on top, and two that cover equally many leaves are added at once.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/products/unit.h"

namespace lockstep::kernels::cpu {

struct Piece {
  int64_t k;
  int64_t length;    // In each of its tree's sections.
  int64_t word = 0;  // Where it begins in a row of packed A.
  int64_t at = 0;    // Where it begins in its slice, in words.
  int level = 0;     // The place of its sum in the stack.
  bool adds = false;
  Tree tree;      // If the unit adds up several leaves or sections, or joins their sum to `level`.
  int joins = 0;  // After it, the top of the stack is added to the sum below so many times.
};

struct Pieces {
  Pieces(const MatMulSizes& sizes, const Unit& unit);

  // One past the last piece of the slice that begins with `first`.
  size_t SliceEnd(size_t first) const;

  absl::InlinedVector<Piece, 24> all;

  // The parts of a row of A that are packed in one go. Each is filled up to whole runs.
  absl::InlinedVector<Piece, 2> spans;

  int64_t section = 0;      // In elements.
  int64_t row_words = 0;    // Of packed A.
  int64_t slice_words = 1;  // The most in one slice.
  int64_t longest = 0;      // The most elements in one piece.
  int levels = 1;           // The height of the stack.
  int lasting = 0;          // Its sums that wait from one slice to the next.
};

}  // namespace lockstep::kernels::cpu
