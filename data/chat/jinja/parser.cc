#include "data/chat/jinja/parser.h"

#include <algorithm>

#include "core/scoped.h"
#include "core/text.h"
#include "data/chat/jinja/expression_parser.h"

namespace lockstep::jinja {
namespace {

class TagParser {
 public:
  explicit TagParser(std::string_view source) : in_(Tokenize(source)) {}

  SyntaxNode Run() {
    try {
      return Body("");
    } catch (const Error& error) {
      Fail("line ", in_.next().line, ": ", error.what());
    }
  }

 private:
  static void AddPart(SyntaxNode& node, SyntaxNode part) {
    ExpressionParser::AddPart(node, std::move(part));
  }

  // Reads up to the name in the tag that ends `tag`, or that divides it. At the top, `tag` is
  // empty.
  SyntaxNode Body(std::string_view tag) {
    const NestingScope level(depth_, kMaxNesting);
    if (!tag.empty()) {
      in_.Skip(":");
      in_.Expect("%}");
    }
    SyntaxNode body = in_.Make(Syntax::kBody, {});
    while (in_.next().type != Token::kEnd) {
      if (in_.next().type == Token::kText) {
        AddPart(body, in_.Make(Syntax::kPrint, {}, in_.Make(Syntax::kConstant, in_.Take().text)));
      } else if (in_.Skip("{{")) {
        AddPart(body, in_.Make(Syntax::kPrint, {}, in_.Expressions()));
        in_.Expect("}}");
      } else {
        in_.Expect("{%");
        const std::string& name = in_.next().text;
        const bool ends = name.starts_with("end") || name == "else" || name == "elif";
        if (ends && !tag.empty()) return body;
        Require(!ends, "'", Shortened(name), "' has no tag to belong to");
        AddPart(body, Tag());
        in_.Expect("%}");
      }
    }
    Require(tag.empty(), "'", tag, "' is not closed");
    return body;
  }

  // A whole body, which `break` and `continue` cannot leave.
  SyntaxNode Enclosed(std::string_view tag) {
    const ScopedValue outside(in_loop_, false);
    SyntaxNode body = Body(tag);
    in_.Expect(absl::StrCat("end", tag));
    return body;
  }

  SyntaxNode Tag() {
    const TemplateValue tag = in_.TakeName();
    const std::string& name = tag.text();
    if (name == "if") return If();
    if (name == "for") return For();
    if (name == "set") return Set();
    if (name == "macro") return Macro();
    if (name == "generation") return in_.Make(Syntax::kGeneration, {}, Enclosed(name));
    Require(name == "break" || name == "continue", "the tag '", name, "' is not supported");
    Require(in_loop_, "'", name, "' is not directly in a loop");
    return in_.Make(name == "break" ? Syntax::kBreak : Syntax::kContinue, {});
  }

  SyntaxNode If() {
    SyntaxNode node = in_.Make(Syntax::kIf, {});
    do {
      AddPart(node, in_.Expressions(false));
      AddPart(node, Body("if"));
    } while (in_.Skip("elif"));
    if (in_.Skip("else")) {
      AddPart(node, in_.Make(Syntax::kConstant, true));
      AddPart(node, Body("if"));
    }
    in_.Expect("endif");
    return node;
  }

  SyntaxNode For() {
    SyntaxNode node = in_.Make(Syntax::kFor, {}, Targets());
    in_.Expect("in");
    AddPart(node, in_.Expressions(false));
    AddPart(node, in_.Skip("if") ? in_.Expression() : SyntaxNode());
    Require(!in_.Sees("recursive"), "a 'recursive' loop is not supported");
    {
      const ScopedValue inside(in_loop_, true);
      AddPart(node, Body("for"));
    }
    AddPart(node, in_.Skip("else") ? Body("for") : SyntaxNode());
    in_.Expect("endfor");
    return node;
  }

  SyntaxNode Set() {
    SyntaxNode node = in_.Make(Syntax::kSet, {}, Targets());
    if (in_.Skip("=")) {
      AddPart(node, in_.Expressions());
      return node;
    }
    Require(!in_.Sees("|"), "a filter on a 'set' block is not supported");
    AddPart(node, in_.Make(Syntax::kCapture, {}, Enclosed("set")));
    return node;
  }

  SyntaxNode Macro() {
    SyntaxNode node = in_.Make(Syntax::kMacro, in_.TakeName());
    in_.Expect("(");
    while (!in_.Skip(")")) {
      const TemplateValue name = in_.TakeName();
      AddPart(node,
              in_.Make(Syntax::kNamed, name, in_.Skip("=") ? in_.Expression() : SyntaxNode()));
      if (!in_.Sees(")")) in_.Expect(",");
    }
    SyntaxNode body = Enclosed("macro");
    for (const char* name : {"caller", "kwargs", "varargs"}) {
      Require(Uses(node, Syntax::kNamed, name) || !Uses(body, Syntax::kVariable, name), "'", name,
              "' is not supported in a macro");
    }
    AddPart(node, std::move(body));
    return node;
  }

  // What `for` and `set` assign to: a name, an attribute of a namespace, or a tuple of those.
  SyntaxNode Targets() {
    const NestingScope level(depth_, kMaxNesting);
    SyntaxNode tuple = in_.Make(Syntax::kTuple, {});
    do {
      if (in_.Skip("(")) {
        AddPart(tuple, Targets());
        in_.Expect(")");
        continue;
      }
      SyntaxNode target = in_.Make(Syntax::kVariable, in_.TakeName());
      if (in_.Skip(".")) target = in_.Make(Syntax::kAttribute, in_.TakeName(), std::move(target));
      AddPart(tuple, std::move(target));
    } while (in_.Skip(","));
    if (tuple.parts.size() == 1) return std::move(tuple.parts[0]);
    return tuple;
  }

  ExpressionParser in_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

SyntaxNode Parse(std::string_view source) { return TagParser(source).Run(); }

bool Uses(const SyntaxNode& tree, Syntax syntax, std::string_view name) {
  if (tree.is(syntax) && (name.empty() || tree.name() == name)) return true;
  return std::ranges::any_of(tree.parts,
                             [&](const SyntaxNode& part) { return Uses(part, syntax, name); });
}

}  // namespace lockstep::jinja
