#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "core/text.h"
#include "static/ir/text.h"

namespace lockstep::ir {
namespace {

std::string Quoted(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

// Bare digits are left to results.
std::string Name(const std::string& name) {
  const bool bare =
      std::ranges::all_of(name, IsNameCharacter) && !std::ranges::all_of(name, absl::ascii_isdigit);
  return bare ? name : Quoted(name);
}

struct AttrPrinter {
  std::string operator()(int64_t value) const { return absl::StrCat(value); }
  std::string operator()(double value) const {
    const std::string digits = ShortestDigits(value);
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
  std::string operator()(const std::string& value) const { return Quoted(value); }
  std::string operator()(const Shape& value) const { return ToString(value); }
};

std::string PrintInstruction(const StaticProgram& program, const Instruction& instruction,
                             const std::vector<std::string>& names) {
  std::vector<std::string> outputs;
  std::vector<std::string> inputs;
  std::vector<std::string> attrs;
  for (const ValueId id : instruction.outputs) {
    outputs.push_back(absl::StrCat(names[id], ": ", program.values[id].type));
  }
  for (const ValueId id : instruction.inputs) {
    const char* mark = instruction.op->Writes(inputs.size()) ? "!" : "";
    inputs.push_back(id == kAbsent ? "_" : mark + names[id]);
  }
  for (const auto& [name, value] : instruction.attrs.entries()) {
    const Attrs::Value* usual = instruction.op->defaults.Find(name);
    if (usual != nullptr && *usual == value) continue;
    attrs.push_back(absl::StrCat(Name(name), "=", std::visit(AttrPrinter(), value)));
  }
  std::string line = absl::StrCat(absl::StrJoin(outputs, ", "), outputs.empty() ? "" : " = ",
                                  instruction.op->name, "(", absl::StrJoin(inputs, ", "), ")");
  if (!attrs.empty()) absl::StrAppend(&line, " {", absl::StrJoin(attrs, ", "), "}");
  absl::StrAppend(&line, " ", kRoleNames[static_cast<int>(instruction.role)]);
  if (instruction.frequency == Frequency::kStep) line += " each_step";
  if (instruction.deferred) line += " deferred";
  if (instruction.stage != 0) absl::StrAppend(&line, " stage ", instruction.stage);
  if (instruction.recomputed_from != kAbsent)
    line += " recomputes " + names[instruction.recomputed_from];
  for (const int region : instruction.regions) absl::StrAppend(&line, " region ", region);
  if (!instruction.module.empty()) line += " in " + Quoted(instruction.module);
  return line;
}

}  // namespace

bool IsNameCharacter(char c) {
  return absl::ascii_isalnum(c) || std::string_view("_./#").find(c) != std::string_view::npos;
}

std::string Print(const StaticProgram& program) {
  std::string text;
  if (program.micro_batches != 1)
    absl::StrAppend(&text, "micro_batches ", program.micro_batches, "\n");
  std::vector<std::string> names(program.values.size(), "%undefined");
  for (size_t id = 0; id < names.size(); ++id) {
    const Value& value = program.values[id];
    if (value.source == Source::kResult) continue;
    const bool input = value.source == Source::kInput;
    names[id] = (input ? "%" : "@") + Name(value.name);
    absl::StrAppend(&text, input ? "input" : kStateKindNames[static_cast<int>(value.kind)], " ",
                    names[id], ": ", value.type, value.offloaded ? " offloaded" : "",
                    value.split ? " split" : "");
    if (value.zero_stage != kNotParallel) absl::StrAppend(&text, " sharding ", value.zero_stage);
    text += '\n';
  }
  int results = 0;
  for (const Instruction& instruction : program.instructions) {
    for (const ValueId id : instruction.outputs) names[id] = absl::StrCat("%", results++);
    absl::StrAppend(&text, PrintInstruction(program, instruction, names), "\n");
  }
  for (const auto& [name, id] : program.outputs) {
    absl::StrAppend(&text, "output ", Name(name), " = ", names[id], "\n");
  }
  return text;
}

}  // namespace lockstep::ir
