// A parsed template.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/chat/jinja/value.h"

namespace lockstep::jinja {

// Each comment lists the node's parts.
enum class Syntax : uint8_t {
  kAbsent,  // Stands for an optional part.

  kConstant,
  kVariable,
  kList,        // The items.
  kTuple,       // The items.
  kDict,        // Keys and values in turn.
  kAttribute,   // The object.
  kItem,        // The object and the key.
  kSlice,       // The object, start, stop and step.
  kCall,        // What is called, and the arguments.
  kFilter,      // The input and the arguments.
  kTest,        // The input and the arguments.
  kNamed,       // An argument's value.
  kSpread,      // What follows * or ** among arguments.
  kNot,         // The operand.
  kSign,        // The operand. The node's value is 1 or -1.
  kAnd,         // Two operands.
  kOr,          // Two operands.
  kArithmetic,  // Two operands.
  kComparison,  // The first operand, and a kNamed with its operator for each other.
  kChoice,      // The value if true, the condition, and the optional value if false.
  kCapture,     // A body, whose output is the value.

  kBody,        // The statements.
  kPrint,       // The expression.
  kIf,          // Conditions and bodies in turn.
  kFor,         // The target, the source, the optional condition, the body, and the body of `else`.
  kSet,         // The target and the value.
  kMacro,       // A kNamed with its optional default for each parameter, and the body.
  kGeneration,  // The body.
  kBreak,
  kContinue,
};

struct SyntaxNode {
  Syntax syntax = Syntax::kAbsent;
  int line = 0;
  int height = 1;
  TemplateValue value;  // A constant, or else the node's name or operator.
  std::vector<SyntaxNode> parts;

  const std::string& name() const { return value.text(); }
  bool is(Syntax other) const { return syntax == other; }
};

}  // namespace lockstep::jinja
