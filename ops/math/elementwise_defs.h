// The records of elementwise ops, which differ only in their kernel's kind.
#pragma once

#include "ops/core/infer.h"
#include "ops/placement/sharded_call.h"

namespace lockstep {

template <kernels::Binary kKind>
const OpDef& DefineBinary(std::string_view name, AmpClass amp = AmpClass::kArithmetic) {
  return DefineOp({
      .name = name,
      .inputs = 2,
      .overwritable = Inputs(0, 1),
      .converts = kKind < kernels::Binary::kEqual,
      .amp = amp,
      .infer = [](const Operands& in, const Attrs&) -> Types {
        constexpr bool kCompares = kKind >= kernels::Binary::kEqual;
        const bool scalar_first = IsScalarBeside(in[0], in[1]);
        if (!scalar_first && !IsScalarBeside(in[1], in[0])) RequireSameDType(in[0], in[1]);
        if (!kCompares && (kKind >= kernels::Binary::kDivide || in[0].dtype != DType::kI64)) {
          RequireFloat(in[0]);
        }
        return {{kCompares ? DType::kBool : in[scalar_first ? 1 : 0].dtype,
                 BroadcastShapes(in[0].shape, in[1].shape)}};
      },
      .placement = PlaceElementwise,
      .kernel = [](const Call& c) { c.backend.binary(kKind, c.in[0], c.in[1], c.out[0]); },
  });
}

template <kernels::Unary kKind>
const OpDef& DefineUnary(std::string_view name, AmpClass amp = AmpClass::kFollow) {
  return DefineOp({
      .name = name,
      .inputs = 1,
      .overwritable = Inputs(0),
      .converts = true,
      .amp = amp,
      .infer = [](const Operands& in, const Attrs&) -> Types {
        RequireFloat(in[0]);
        return {in[0]};
      },
      .placement = PlaceElementwise,
      .kernel = [](const Call& c) { c.backend.unary(kKind, c.in[0], c.out[0]); },
  });
}

}  // namespace lockstep
