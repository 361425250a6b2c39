#include "static/ir/serialize.h"

#include "core/status.h"
#include "static/ir/upgraders.h"
#include "static/ir/verifier.h"
#include "static/program.pb.h"

namespace lockstep::ir {
namespace {

void Store(const Shape& shape, proto::Shape& out) {
  for (const Dim& dim : shape) out.add_lengths(dim.ToString());
}

Shape Load(const proto::Shape& in) {
  Shape shape;
  for (const std::string& length : in.lengths()) shape.push_back(Dim::Parse(length));
  return shape;
}

struct AttrStorer {
  void operator()(int64_t value) const { out.set_integer(value); }
  void operator()(double value) const { out.set_number(value); }
  void operator()(const std::string& value) const { out.set_text(value); }
  void operator()(const Shape& value) const { Store(value, *out.mutable_shape()); }

  proto::Attr& out;
};

Attrs::Value Load(const proto::Attr& in) {
  if (in.has_integer()) return in.integer();
  if (in.has_number()) return in.number();
  if (in.has_text()) return in.text();
  Require(in.has_shape(), "the attribute '", in.name(), "' has no value");
  return Load(in.shape());
}

// The enums of program.h have the numbers of those in program.proto.
void Store(const Instruction& instruction, proto::Instruction& out) {
  out.set_op(instruction.op->name);
  out.mutable_inputs()->Assign(instruction.inputs.begin(), instruction.inputs.end());
  out.mutable_outputs()->Assign(instruction.outputs.begin(), instruction.outputs.end());
  for (const auto& [name, value] : instruction.attrs.entries()) {
    proto::Attr& attr = *out.add_attrs();
    attr.set_name(name);
    std::visit(AttrStorer{attr}, value);
  }
  out.set_role(static_cast<proto::Instruction::Role>(instruction.role));
  out.set_frequency(static_cast<proto::Instruction::Frequency>(instruction.frequency));
  out.set_stage(instruction.stage);
  out.set_module(instruction.module);
  out.set_deferred(instruction.deferred);
  out.set_recomputed_from(instruction.recomputed_from);
  out.mutable_regions()->Assign(instruction.regions.begin(), instruction.regions.end());
}

Instruction Load(const proto::Instruction& in, int format_version) {
  Require(proto::Instruction::Role_IsValid(in.role()) &&
              proto::Instruction::Frequency_IsValid(in.frequency()),
          "an instruction has an unknown role or frequency");
  Instruction instruction{.inputs = {in.inputs().begin(), in.inputs().end()},
                          .outputs = {in.outputs().begin(), in.outputs().end()},
                          .role = static_cast<Role>(in.role()),
                          .frequency = static_cast<Frequency>(in.frequency()),
                          .stage = in.stage(),
                          .module = in.module(),
                          .recomputed_from = in.recomputed_from(),
                          .regions = {in.regions().begin(), in.regions().end()},
                          .deferred = in.deferred()};
  for (const proto::Attr& attr : in.attrs()) instruction.attrs.Set(attr.name(), Load(attr));
  Upgrade(format_version, in.op(), instruction);
  return instruction;
}

Value Load(const proto::Value& in) {
  const std::optional<DType> dtype = ParseDType(in.dtype());
  if (!dtype || !proto::Value::Source_IsValid(in.source()) ||
      !proto::Value::StateKind_IsValid(in.kind())) {
    Fail("a value has an unknown dtype or kind");
  }
  return {{*dtype, Load(in.shape())},
          static_cast<Source>(in.source()),
          in.name(),
          static_cast<StateKind>(in.kind()),
          in.offloaded(),
          in.split(),
          in.has_sharding_stage() ? in.sharding_stage() : kNotParallel};
}

}  // namespace

std::string Serialize(const StaticProgram& program) {
  proto::Program out;
  out.set_format_version(FormatVersionOf(program));
  for (const Value& value : program.values) {
    proto::Value& stored = *out.add_values();
    stored.set_dtype(NameOf(value.type.dtype));
    Store(value.type.shape, *stored.mutable_shape());
    stored.set_source(static_cast<proto::Value::Source>(value.source));
    stored.set_name(value.name);
    stored.set_kind(static_cast<proto::Value::StateKind>(value.kind));
    stored.set_offloaded(value.offloaded);
    stored.set_split(value.split);
    if (value.zero_stage != kNotParallel) stored.set_sharding_stage(value.zero_stage);
  }
  for (const Instruction& instruction : program.instructions)
    Store(instruction, *out.add_instructions());
  for (const auto& [name, id] : program.outputs) {
    proto::Output& output = *out.add_outputs();
    output.set_name(name);
    output.set_value(id);
  }
  out.set_micro_batches(program.micro_batches);  // Last, so that a cut file fails to verify.
  return out.SerializeAsString();
}

absl::StatusOr<StaticProgram> Deserialize(std::string_view bytes) {
  return CatchErrors([&] {
    proto::Program in;
    Require(in.ParseFromString(bytes) && in.format_version() >= 1, "the program is damaged");
    Require(in.format_version() <= NewestFormatVersion(), "the program has format version ",
            in.format_version(), ", and this release reads up to ", NewestFormatVersion());
    StaticProgram program{.micro_batches = in.micro_batches()};
    for (const proto::Value& value : in.values()) program.Add(Load(value));
    for (const proto::Instruction& instruction : in.instructions()) {
      program.instructions.push_back(Load(instruction, in.format_version()));
    }
    for (const proto::Output& output : in.outputs())
      program.outputs[output.name()] = output.value();
    OrThrow(Verify(program));
    return program;
  });
}

}  // namespace lockstep::ir
