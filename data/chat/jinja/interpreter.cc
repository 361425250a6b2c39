#include "data/chat/jinja/interpreter.h"

#include <deque>
#include <memory>

#include "core/scoped.h"
#include "core/text.h"
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/loop.h"
#include "data/chat/jinja/operators.h"
#include "data/chat/jinja/print.h"

namespace lockstep::jinja {
namespace {

// A pass of a loop, a macro's call and a block each have one, so what they set does not outlast
// them.
struct Scope {
  std::shared_ptr<Scope> outer;
  absl::flat_hash_map<std::string_view, TemplateValue> variables;
};
using ScopePointer = std::shared_ptr<Scope>;

struct Closure {
  const SyntaxNode* macro;
  ScopePointer scope;
};

enum class Flow : uint8_t { kGoOn, kBreak, kContinue };

// The steps for the memory of a scope, and of what lasts until the run ends.
constexpr size_t kObjectSteps = 8;

ScopePointer Within(const ScopePointer& outer) {
  Spend(kObjectSteps);
  return std::make_shared<Scope>(Scope{outer});
}

class Interpreter {
 public:
  Interpreter(const Namespace& globals, const std::function<bool(const TemplateValue&)>& watches)
      : globals_(globals), watches_(watches) {}

  Rendering Run(const SyntaxNode& tree) {
    try {
      Execute(tree, Within(nullptr));
    } catch (const Error& error) {
      Fail("line ", line_, ": ", error.what());
    }
    return std::move(result_);
  }

 private:
  Flow Execute(const SyntaxNode& node, const ScopePointer& scope) {
    const NestingScope level(depth_, kMaxRunDepth);
    Spend(1);
    const std::vector<SyntaxNode>& parts = node.parts;
    if (node.is(Syntax::kBody)) {
      for (const SyntaxNode& statement : parts) {
        if (const Flow flow = Execute(statement, scope); flow != Flow::kGoOn) return flow;
      }
    } else if (node.is(Syntax::kPrint)) {
      Print(Evaluate(parts[0], scope), *out_);
    } else if (node.is(Syntax::kIf)) {
      for (size_t i = 0; i < parts.size(); i += 2) {
        if (Evaluate(parts[i], scope).IsTrue()) return Execute(parts[i + 1], scope);
      }
    } else if (node.is(Syntax::kFor)) {
      return RunLoop(node, scope);
    } else if (node.is(Syntax::kSet)) {
      Assign(parts[0], Evaluate(parts[1], scope), scope);
    } else if (node.is(Syntax::kMacro)) {
      Spend(kObjectSteps);
      scope->variables[node.name()] =
          TemplateValue::PointingTo(&closures_.emplace_back(Closure{&node, scope}), Kind::kMacro);
    } else if (node.is(Syntax::kGeneration)) {
      const size_t start = out_->size();
      if (out_ != &result_.text) result_.lost_generation_line = parts[0].line;
      Print(Capture(parts[0], Within(scope)), *out_);
      result_.generated.emplace_back(start, out_->size());
    } else if (!node.is(Syntax::kAbsent)) {
      return node.is(Syntax::kBreak) ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kGoOn;
  }

  Flow RunLoop(const SyntaxNode& node, const ScopePointer& scope) {
    std::function<bool(const TemplateValue&)> keeps;
    if (!node.parts[2].is(Syntax::kAbsent)) {
      keeps = [this, &node, scope](const TemplateValue& item) {
        const ScopePointer inner = Within(scope);
        Assign(node.parts[0], item, inner);
        return Evaluate(node.parts[2], inner).IsTrue();
      };
    }
    Spend(kObjectSteps);
    Loop& loop = loops_.emplace_back(Evaluate(node.parts[1], scope), std::move(keeps));
    bool finished_a_pass = false;
    for (Flow flow = Flow::kGoOn; flow != Flow::kBreak && loop.Advance();) {
      const ScopePointer inner = Within(scope);
      inner->variables["loop"] = TemplateValue::PointingTo(&loop, Kind::kLoop);
      Assign(node.parts[0], loop.item(), inner);
      const bool watched = watches_ && !watching_ && out_ == &result_.text && watches_(loop.item());
      const ScopedValue watching(watching_, watching_ || watched);
      const size_t start = out_->size();
      flow = Execute(node.parts[3], inner);
      if (watched) result_.watched.emplace_back(start, out_->size());
      finished_a_pass |= flow == Flow::kGoOn;
    }
    return finished_a_pass ? Flow::kGoOn : Execute(node.parts[4], Within(scope));
  }

  void Assign(const SyntaxNode& target, const TemplateValue& value, const ScopePointer& scope) {
    Spend(4);
    if (target.is(Syntax::kVariable)) {
      scope->variables[target.name()] = value;
    } else if (target.is(Syntax::kAttribute)) {
      SetIn(Evaluate(target.parts[0], scope), target.name(), value);
    } else {
      const TemplateValue all = value.Iterated();
      Require(all.items().size() == target.parts.size(), "cannot unpack ", all.items().size(),
              " values into ", target.parts.size(), " names");
      for (size_t i = 0; i < target.parts.size(); ++i)
        Assign(target.parts[i], all.items()[i], scope);
    }
  }

  static void SetIn(const TemplateValue& space, const std::string& name,
                    const TemplateValue& value) {
    if (!space.is(Kind::kNamespace)) space.FailExpecting("a namespace");
    Require(!name.starts_with('_'), "a name in a namespace cannot start with an underscore");
    SpendOnBytes(name.size());
    space.object<Namespace>()[name] = value;
  }

  TemplateValue Capture(const SyntaxNode& body, const ScopePointer& scope) {
    std::string text;
    const ScopedValue redirected(out_, &text);
    Execute(body, scope);
    return text;
  }

  TemplateValue LookUp(const SyntaxNode& variable, const Scope* scope) const {
    for (; scope != nullptr; scope = scope->outer.get()) {
      Spend(1);
      if (const auto found = scope->variables.find(variable.name());
          found != scope->variables.end())
        return found->second;
    }
    if (const auto found = globals_.find(variable.name()); found != globals_.end())
      return found->second;
    return IsFunction(variable.name())
               ? TemplateValue(TemplateValue::Items(1, variable.value), Kind::kFunction)
               : TemplateValue::Undefined(variable.value);
  }

  TemplateValue Evaluate(const SyntaxNode& node, const ScopePointer& scope) {
    const NestingScope level(depth_, kMaxRunDepth);
    line_ = node.line;
    Spend(1);
    const auto part = [&](size_t i) { return Evaluate(node.parts[i], scope); };
    switch (node.syntax) {
      case Syntax::kAbsent:
      case Syntax::kConstant:
        return node.value;
      case Syntax::kVariable:
        return LookUp(node, scope.get());
      case Syntax::kAnd:
      case Syntax::kOr: {
        TemplateValue left = part(0);
        if (left.IsTrue() == node.is(Syntax::kOr)) return left;
        return part(1);
      }
      case Syntax::kChoice:
        return part(part(1).IsTrue() ? 0 : 2);
      case Syntax::kComparison:
        return CompareAll(node, scope);
      case Syntax::kCapture:
        return Capture(node.parts[0], Within(scope));
      case Syntax::kCall:
      case Syntax::kFilter:
      case Syntax::kTest:
        return Call(node, scope);
      default:
        TemplateValue::Items operands;
        operands.reserve(node.parts.size());
        for (size_t i = 0; i < node.parts.size(); ++i) operands.push_back(part(i));
        line_ = node.line;
        return Combine(node, std::move(operands));
    }
  }

  // The expressions that need the values of all their parts, and nothing else.
  static TemplateValue Combine(const SyntaxNode& node, TemplateValue::Items operands) {
    if (node.is(Syntax::kAttribute)) return Attribute(operands[0], node.value);
    if (node.is(Syntax::kItem)) return Item(operands[0], operands[1]);
    if (node.is(Syntax::kArithmetic)) return Calculate(node.name(), operands[0], operands[1]);
    if (node.is(Syntax::kNot)) return !operands[0].IsTrue();
    if (node.is(Syntax::kSlice)) return Slice(operands[0], operands[1], operands[2], operands[3]);
    if (node.is(Syntax::kSign)) {
      if (!operands[0].is_number()) operands[0].FailExpecting("a number");
      return Calculate("*", operands[0], node.value);
    }
    if (!node.is(Syntax::kDict))
      return {std::move(operands), node.is(Syntax::kList) ? Kind::kList : Kind::kTuple};
    TemplateValue::Members members;
    for (size_t i = 0; i < operands.size(); i += 2)
      members.emplace_back(operands[i], operands[i + 1]);
    return members;
  }

  bool CompareAll(const SyntaxNode& node, const ScopePointer& scope) {
    TemplateValue left = Evaluate(node.parts[0], scope);
    for (size_t i = 1; i < node.parts.size(); ++i) {
      TemplateValue right = Evaluate(node.parts[i].parts[0], scope);
      if (!Compare(node.parts[i].name(), left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Arguments ArgumentsOf(const SyntaxNode& call, const ScopePointer& scope) {
    Arguments arguments;
    for (size_t i = 1; i < call.parts.size(); ++i) {
      const SyntaxNode& part = call.parts[i];
      if (part.is(Syntax::kNamed)) {
        arguments.named.emplace_back(part.value, Evaluate(part.parts[0], scope));
      } else if (!part.is(Syntax::kSpread)) {
        arguments.positional.push_back(Evaluate(part, scope));
      } else if (const TemplateValue all = Evaluate(part.parts[0], scope); part.name() == "**") {
        Spend(4 * all.members().size());
        std::ranges::copy(all.members(), std::back_inserter(arguments.named));
      } else {
        const TemplateValue items = all.Iterated();
        Spend(4 * items.items().size());
        std::ranges::copy(items.items(), std::back_inserter(arguments.positional));
      }
    }
    return arguments;
  }

  TemplateValue Call(const SyntaxNode& node, const ScopePointer& scope) {
    const TemplateValue first = Evaluate(node.parts[0], scope);
    const Arguments arguments = ArgumentsOf(node, scope);
    line_ = node.line;
    if (node.is(Syntax::kFilter)) return ApplyFilter(node.name(), first, arguments);
    if (node.is(Syntax::kTest)) return ApplyTest(node.name(), first, arguments);
    if (first.is(Kind::kMacro)) return CallMacro(first.object<Closure>(), arguments);
    if (first.is(Kind::kMethod))
      return CallMethod(first.items()[0], first.items()[1].text(), arguments);
    if (!first.is(Kind::kFunction)) first.FailExpecting("something to call");
    TemplateValue result = CallFunction(first.items()[0].text(), arguments);
    if (first.items()[0].text() != "namespace") return result;
    Spend(kObjectSteps);
    TemplateValue space = TemplateValue::PointingTo(&namespaces_.emplace_back(), Kind::kNamespace);
    for (const auto& [name, value] : result.members()) SetIn(space, name.text(), value);
    return space;
  }

  TemplateValue CallMacro(const Closure& closure, const Arguments& arguments) {
    const std::vector<SyntaxNode>& parts = closure.macro->parts;
    const TemplateValue left_out =
        TemplateValue::PointingTo(nullptr, Kind::kMacro);  // No template can make it.
    std::vector<Arguments::Parameter> parameters;
    for (size_t i = 0; i + 1 < parts.size(); ++i) parameters.push_back({parts[i].name(), left_out});
    const TemplateValue::Items given = arguments.Bind(parameters);
    const ScopePointer scope = Within(closure.scope);
    for (size_t i = 0; i < given.size(); ++i) {
      const SyntaxNode& fallback = parts[i].parts[0];
      Spend(4);
      TemplateValue value = given[i];
      if (value.IsSameAs(left_out)) {
        value = fallback.is(Syntax::kAbsent) ? TemplateValue::Undefined(parts[i].value)
                                             : Evaluate(fallback, scope);
      }
      scope->variables[parts[i].name()] = std::move(value);
    }
    return Capture(parts.back(), scope);
  }

  const Namespace& globals_;
  const std::function<bool(const TemplateValue&)>& watches_;
  Rendering result_;
  std::string* out_ = &result_.text;
  int line_ = 1;
  int depth_ = 0;
  bool watching_ = false;

  // What values point to.
  std::deque<Namespace> namespaces_;
  std::deque<Closure> closures_;
  std::deque<Loop> loops_;
};

}  // namespace

Rendering Run(const SyntaxNode& tree, const Namespace& variables,
              const std::function<bool(const TemplateValue& item)>& watches) {
  return Interpreter(variables, watches).Run(tree);
}

}  // namespace lockstep::jinja
