#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "static/ir/text.h"

namespace lockstep::ir {
namespace {

class Parser {
 public:
  void ParseLine(std::string_view line) {
    rest_ = line;
    if (AtEnd() || Sees("#")) return;
    if (Keyword("micro_batches")) {
      program_.micro_batches = Integer();
    } else if (Keyword("input")) {
      Define(Source::kInput);
    } else if (const auto kind = OneOf(kStateKindNames)) {
      const ValueId id = Define(Source::kState);
      program_.values[id].kind = static_cast<StateKind>(*kind);
      program_.values[id].offloaded = Keyword("offloaded");
      program_.values[id].split = Keyword("split");
      if (Keyword("sharding")) program_.values[id].zero_stage = Integer();
    } else if (Keyword("output")) {
      const std::string name = Name();
      Expect("=");
      program_.outputs[name] = Use();
    } else {
      ParseInstruction();
    }
    Require(AtEnd(), "unexpected text '", rest_, "'");
  }

  StaticProgram Finish() { return std::move(program_); }

 private:
  bool AtEnd() { return (rest_ = absl::StripLeadingAsciiWhitespace(rest_)).empty(); }
  bool Sees(std::string_view text) { return !AtEnd() && rest_.starts_with(text); }
  bool Take(std::string_view text) { return Sees(text) && absl::ConsumePrefix(&rest_, text); }
  void Expect(std::string_view text) {
    Require(Take(text), "expected '", text, "' at '", rest_, "'");
  }

  template <typename Predicate>
  std::string_view TakeWhile(const Predicate& predicate) {
    AtEnd();
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, predicate));
    Require(!word.empty(), "expected a name or a number at '", rest_, "'");
    rest_.remove_prefix(word.size());
    return word;
  }

  bool Keyword(std::string_view word) {
    return Sees(word) && (rest_.size() == word.size() || rest_[word.size()] == ' ') && Take(word);
  }

  template <size_t N>
  std::optional<int> OneOf(const std::array<std::string_view, N>& words) {
    for (int i = 0; i < N; ++i) {
      if (Keyword(words[i])) return i;
    }
    return std::nullopt;
  }

  std::string Name() {
    if (!Take("\"")) return std::string(TakeWhile(IsNameCharacter));
    size_t end = 0;
    while (end < rest_.size() && rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    std::string name;
    Require(end < rest_.size() && absl::CUnescape(rest_.substr(0, end), &name), "a bad string");
    rest_.remove_prefix(end + 1);
    return name;
  }

  int Integer() {
    int value = 0;
    Require(absl::SimpleAtoi(TakeWhile(absl::ascii_isdigit), &value), "a number is too large");
    return value;
  }

  // Items up to `close`, with commas between.
  template <typename Item>
  void List(std::string_view close, const Item& item) {
    for (bool first = true; !Take(close); first = false) {
      if (!first) Expect(",");
      item();
    }
  }

  std::string_view Expression() {
    return TakeWhile([](char c) { return IsNameCharacter(c) || c == '+' || c == '-' || c == '*'; });
  }

  Shape Dims() {
    Shape shape;
    Expect("[");
    List("]", [&] { shape.push_back(Dim::Parse(Expression())); });
    return shape;
  }

  Attrs::Value AttrValue() {
    if (Sees("\"")) return Name();
    if (Sees("[")) return Dims();
    const std::string_view digits = Expression();
    if (int64_t integer = 0; absl::SimpleAtoi(digits, &integer)) return integer;
    double number = 0;
    Require(absl::SimpleAtod(digits, &number), "'", digits, "' is not a number");
    return number;
  }

  // The text that stands for a value, and its name.
  std::pair<std::string, std::string> Reference() {
    const char* start = AtEnd() ? nullptr : rest_.data();
    if (!Take("@")) Expect("%");
    std::string name = Name();
    return {std::string(start, rest_.data()), std::move(name)};
  }

  ValueId Define(Source source) {
    const auto [key, name] = Reference();
    Expect(":");
    const std::string dtype_name = Name();
    const std::optional<DType> dtype = ParseDType(dtype_name);
    if (!dtype) Fail("there is no dtype '", dtype_name, "'");
    const ValueId id =
        program_.Add({{*dtype, Dims()}, source, source == Source::kResult ? "" : name});
    Require(ids_.emplace(key, id).second, key, " is defined twice");
    return id;
  }

  ValueId Use() {
    const std::string key = Reference().first;
    Require(ids_.contains(key), key, " is not defined");
    return ids_[key];
  }

  void ParseInstruction() {
    Instruction instruction;
    if (Sees("%")) List("=", [&] { instruction.outputs.push_back(Define(Source::kResult)); });
    instruction.op = &FindOp(Name());
    Expect("(");
    List(")", [&] {
      if (Take("_")) return instruction.inputs.push_back(kAbsent);
      Require(Take("!") == instruction.op->Writes(instruction.inputs.size()),
              "'!' must mark exactly the inputs that ", instruction.op->name, " writes");
      instruction.inputs.push_back(Use());
    });
    if (Take("{")) {
      List("}", [&] {
        const std::string name = Name();
        Expect("=");
        instruction.attrs.Set(name, AttrValue());
      });
    }
    instruction.op->Complete(instruction.inputs, kAbsent, instruction.attrs);
    instruction.role = static_cast<Role>(OneOf(kRoleNames).value_or(0));
    if (Keyword("each_step")) instruction.frequency = Frequency::kStep;
    instruction.deferred = Keyword("deferred");
    if (Keyword("stage")) instruction.stage = Integer();
    if (Keyword("recomputes")) instruction.recomputed_from = Use();
    while (Keyword("region")) instruction.regions.push_back(Integer());
    if (Keyword("in")) instruction.module = Name();
    program_.instructions.push_back(std::move(instruction));
  }

  std::string_view rest_;
  std::map<std::string, ValueId> ids_;
  StaticProgram program_;
};

}  // namespace

absl::StatusOr<StaticProgram> Parse(std::string_view text) {
  return CatchErrors([&] {
    Parser parser;
    int number = 0;
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      WithContext(absl::StrCat("line ", ++number), [&] { parser.ParseLine(line); });
    }
    return parser.Finish();
  });
}

}  // namespace lockstep::ir
