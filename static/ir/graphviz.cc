#include "static/ir/graphviz.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace lockstep::ir {
namespace {

constexpr const char* kRoleColours[] = {"lightblue", "lightsalmon", "palegreen"};

std::string DotString(std::string_view text) {
  return absl::StrCat(
      "\"", absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}), "\"");
}

}  // namespace

std::string ToGraphviz(const StaticProgram& program, const std::string& title) {
  std::string outside;
  std::map<int, std::string> stages;
  std::vector<std::string> nodes(program.values.size());  // That give each value.
  const auto connect = [&](ValueId id, const std::string& to, bool writes) {
    const Value& value = program.values[id];
    if (nodes[id].empty()) {
      nodes[id] = absl::StrCat("v", id);
      absl::StrAppendFormat(&outside, "  %s [label=%s, shape=%s];\n", nodes[id],
                            DotString(value.name),
                            value.source == Source::kInput ? "invhouse" : "cylinder");
    }
    absl::StrAppendFormat(&outside, "  %s -> %s [label=%s%s];\n", nodes[id], to,
                          DotString(absl::StrCat(value.type)), writes ? ", dir=both" : "");
  };
  for (const Instruction& instruction : program.instructions) {
    const std::string node = absl::StrCat("i", &instruction - program.instructions.data());
    const int role = static_cast<int>(instruction.role);
    absl::StrAppendFormat(&stages[instruction.stage],
                          "    %s [label=%s, shape=box, style=filled, fillcolor=%s];\n", node,
                          DotString(absl::StrCat(instruction.op->name, "\n", kRoleNames[role], " ",
                                                 instruction.module)),
                          kRoleColours[role]);
    for (size_t i = 0; i < instruction.inputs.size(); ++i) {
      if (instruction.inputs[i] != kAbsent)
        connect(instruction.inputs[i], node, instruction.op->Writes(i));
    }
    for (const ValueId id : instruction.outputs) nodes[id] = node;
  }
  for (const auto& [name, id] : program.outputs) {
    const std::string node = DotString("output " + name);
    absl::StrAppend(&outside, "  ", node, " [shape=house];\n");
    connect(id, node, false);
  }
  std::string text = absl::StrCat("digraph ", DotString(title), " {\n");
  for (const auto& [stage, lines] : stages)
    absl::StrAppendFormat(&text, "  subgraph cluster_%d {\n    label=\"stage %d\";\n%s  }\n", stage,
                          stage, lines);
  return text + outside + "}\n";
}

}  // namespace lockstep::ir
